import gzip
import json

import pytest

from intent.errors import InputError
from setpoint.traffic import traces
from setpoint.traffic.traces import read_trace

ROWS = [
    {"timestamp": 1000, "input_length": 1200, "output_length": 5, "hash_ids": [70, 71, 72]},
    {"timestamp": 3500, "input_length": 600, "output_length": 9, "hash_ids": [70, 2**64 - 1]},
]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
HEADER = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
CSV = HEADER + "2023-11-16 23:59:59.0000000,1200,5\n2023-11-17 00:00:01.5000000,600,9\n"
SAVED = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(tmp_path / "trace")

    return read


def session(*turns):
    return json.dumps({"id": "a", "block_size": 64, "hash_id_scope": "local", "requests": turns})


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_trace_reads_the_same_however_it_was_saved(read, save):
    mooncake, azure = read(save(JSONL)), read(save(CSV))
    assert (mooncake.requests, mooncake.block_tokens) == ([(0, 1200, 5, (0, 1, 2)), (2.5, 600, 9, (0, 3))], 512)
    assert (azure.requests, azure.block_tokens) == ([(0, 1200, 5, ()), (2.5, 600, 9, ())], None)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS[::-1], indent=2),
        "# exported\n" + JSONL.replace("[70, 71, 72]", "[70.0, 71.0, 72.0]"),
        HEADER + "16/11/2023 23:59:59,1200,5\n17/11/2023 0:00:01.5,600,9",
        HEADER + "11/16/2023 23:59:59,1200,5\n11/17/2023 0:00:01.5,600,9",
        "Export\n\nGenerated Tokens;note;timestamp;context_tokens\n"
        "5;;2023/11/16 9:00:00;1 200\n;;;\n9,0;x;2023-11-16T09:00:02,5Z;600\n",
        'sep=,\n"TIMESTAMP","ContextTokens","GeneratedTokens"\n'
        '2023-11-16 10:00:00+01:00,"1,200",5\n2023-11-16 09:00:02.5 UTC,600.0,9',
    ],
)
def test_other_layouts_give_the_same_requests(read, text):
    assert [request[:3] for request in read(text).requests] == [(0, 1200, 5), (2.5, 600, 9)]


def test_sessions_share_no_blocks_and_a_subagent_counts_from_its_own_start(tmp_path):
    turn = {"t": 0, "in": 130, "out": 4, "hash_ids": [1, 2]}
    (tmp_path / "a.json").write_text(session(turn, {"t": 10, "type": "subagent", "requests": [turn | {"t": 2}]}))
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(session(turn | {"t": 5}).encode()))
    (tmp_path / "README.md").write_text("not a trace")
    trace = read_trace(tmp_path)
    assert [(request.arrival_s, request.blocks) for request in trace.requests] == [
        (0, (0, 1)),
        (5, (2, 3)),
        (12, (0, 1)),
    ]
    assert trace.block_tokens == 64


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSONL + '{"timestamp": 1, "input_length": 5\n' + JSONL, "trace:3: not valid JSON"),
        (JSONL + '\n{"timestamp": 1, "input_length": 5}', "trace:4: output_length is missing"),
        (JSONL.replace("600", "-600"), "trace:2: input_length is -600"),
        (JSONL.replace("3500", "NaN"), "trace:2: timestamp is nan"),
        (JSONL.replace("[70, 71, 72]", "[[70]]"), "trace:1: hash_ids must be a list"),
        (JSONL + "[1, 2]", "trace:3: a request must be a JSON object"),
        (json.dumps(ROWS)[:-1], "never closed"),
        ('{"a":' * 100_000, "trace:1: nested too deeply"),
        (session({"t": 0, "in": 1, "out": 1}, {"t": 1, "in": "many", "out": 1}), "trace:1: request 2: in is 'many'"),
        (CSV + "01/02/2024 10:00:00,5,5", "trace:4: TIMESTAMP is '01/02/2024 10:00:00'"),
        (CSV + "15:46.7,5,5", "trace:4: TIMESTAMP is '15:46.7'"),
        (CSV + "2023-11-17 00:00:02,1,200,5", "trace:4: has 4 cells"),
        (CSV + "2023-11-17 00:00:02,1.200,5", "trace:4: ContextTokens is '1.200'"),
        (CSV + "2023-11-17 00:00:02,2.000,5", "trace:4: ContextTokens is '2.000'"),
        (CSV + "########,5,5", "trace:4: TIMESTAMP is '########'"),
        (HEADER, "holds no requests"),
        ("a,b\n1,2\n", "trace:1: not a trace"),
        (gzip.compress(JSONL.encode())[:-12], "cut short"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_trace_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_size_limit_counts_unpacked_bytes(read, monkeypatch):
    monkeypatch.setattr(traces, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="over 1 MiB"):
        read(gzip.compress(b" " * 2**21))
