"""Requests that are written in each format, as each kind of program saves it, read back as they were."""

import gzip
import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from setpoint.traffic.hints import Hints
from setpoint.traffic.traces import read_trace

COUNT = st.integers(0, 10**6)
REQUESTS = st.lists(st.tuples(COUNT, COUNT, COUNT, st.lists(st.integers(0, 9), max_size=4)), min_size=1, max_size=8)


def mooncake(requests):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    return "".join(json.dumps(dict(zip(keys, request, strict=True))) + "\n" for request in requests)


def session(requests):
    turns = [{"t": ms / 1000, "in": prompt, "out": output, "hash_ids": ids} for ms, prompt, output, ids in requests]
    return json.dumps({"block_size": 64, "requests": turns}, indent=2)


def azure(requests):
    start = datetime(2023, 12, 31, 23, 50)
    rows = (f'{start + timedelta(milliseconds=ms)},"{prompt:,}",{output}\n' for ms, prompt, output, _ in requests)
    return "TIMESTAMP,ContextTokens,GeneratedTokens\n" + "".join(rows)


@pytest.mark.parametrize("write", [mooncake, session, azure])
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(REQUESTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]), st.booleans(), st.booleans())
def test_a_trace_reads_back_as_it_was_written(tmp_path_factory, write, requests, encoding, crlf, packed):
    data = write(requests).replace("\n", "\r\n" if crlf else "\n").encode(encoding)
    path = tmp_path_factory.getbasetemp() / "trace"
    path.write_bytes(gzip.compress(data) if packed else data)
    hints = Hints("ms" if write is mooncake else None, block_size=64)  # random times and lengths show neither
    found, wanted = read_trace(path, hints).requests, sorted(requests, key=lambda request: request[0])
    assert [each.arrival_s for each in found] == pytest.approx([(r[0] - wanted[0][0]) / 1000 for r in wanted], abs=1e-5)
    assert [each[1:3] for each in found] == [request[1:3] for request in wanted]
    if write is not azure:  # ids are numbered anew, so they must pair off one to one
        pairs = {pair for a, b in zip(found, wanted, strict=True) for pair in zip(a.blocks, b[3], strict=True)}
        assert len(pairs) == len(dict(pairs)) == len({written for _, written in pairs})
