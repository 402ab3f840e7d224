import io
import json

import pytest

from engine.gateway import limits
from engine.gateway.batches.input_file import copy_rows
from tests.support.batches import COMPLETIONS, jsonl

BODIES = [{"model": "m", "prompt": "Grüße\u2028aus\tKöln"}, {"model": "m", "prompt": "你好"}]
CLEAN = jsonl(BODIES).decode()


def read(data):
    copy = io.BytesIO()
    found = copy_rows(io.BytesIO(data), copy, COMPLETIONS)
    return found, [tuple(map(json.loads, line.split(b"\t", 1))) for line in io.BytesIO(copy.getvalue())]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.rstrip().encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        ("\n" + CLEAN.replace("\n", " \n\n\ufeff")).encode(),
        CLEAN.replace('"POST"', '"post"').replace(f'"url": "{COMPLETIONS}", ', "").encode(),
    ],
    ids=["clean", "bom", "utf-16", "cr", "joined", "terse"],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(data):
    found, rows = read(data)
    assert (found.rows, found.model, found.errors) == (2, "m", [])
    assert rows == [("row-0", BODIES[0]), ("row-1", BODIES[1])]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"custom_id": "row-0", "body": {}}', "line 1 has the same custom_id"),
        (b'{"body": {}}', "custom_id"),
        (b'{"custom_id": 7, "body": {}}', "Expected `str`"),
        (b'{"custom_id": "a", "body": {}, "max_tokens": 5}', "unknown field `max_tokens`"),
        (b'{"custom_id": "a", "body": "{}"}', "body must be a JSON object"),
        (b'{"custom_id": "a", "body": {"stream": true}}', "cannot be streamed"),
        (b'{"custom_id": "a", "body": {}, "url": "/v1/embeddings"}', f"endpoint, {COMPLETIONS}"),
        (b'{"custom_id": "a", "body": {}, "method": "GET"}', "must be POST"),
        (b'{"custom_id": "a", "body": {"top_p": NaN}}', "NaN"),
        (b'{"custom_id": "a", "body": {"prompt": "K\xf6ln"}}', "not valid UTF-8"),
        (b'{"custom_id": "a", "body": {"x": ' + b"[" * 70 + b"]" * 70 + b"}}", "nested"),
        (b'{"custom_id": "a", "bo', "on one line"),
        (b"{" + b" " * limits.BODY_BYTES + b"}", "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_line_and_the_cause(line, cause):
    (error,) = read(CLEAN.encode() + b"\n" + line)[0].errors
    assert error.line == 4 and error.message.startswith("line 4: ") and cause in error.message


def test_a_file_has_some_rows_and_not_too_many(monkeypatch):
    monkeypatch.setattr(limits, "JOB_ROWS", 2)
    codes = [[error.code for error in read(data)[0].errors] for data in (b"\n \n", jsonl([{}] * 2), jsonl([{}] * 9))]
    assert codes == [["empty_file"], [], ["too_many_tasks"]]
    assert len(read(b"nonsense\n" * 100)[0].errors) == limits.JOB_ERRORS
