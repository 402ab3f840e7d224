"""With every buffer made tiny, a small trace takes the paths that one of gigabytes takes."""

import json
import random
from collections import Counter

import numpy as np
import pytest

from setpoint.bench.kv.curve import plain_lru
from setpoint.traffic.external_sort import ExternalSorter, records
from setpoint.traffic.geometry import measure
from setpoint.traffic.prompts import generated
from setpoint.traffic.traces import open_trace


@pytest.fixture(autouse=True)
def tiny_buffers(monkeypatch):
    sizes = {
        "external_sort.PART_ITEMS": 7,
        "external_sort.RUN_BYTES": 2000,
        "external_sort._IN_MEMORY_BYTES": 500,
        "reuse.GROUP_TICKS": 100,
        "text.PIECE_CHARS": 23,
        "json_rows.BATCH_ROWS": 11,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(f"setpoint.traffic.{name}", size)


@pytest.mark.parametrize("distinct", [1, 5, 1000])
def test_a_sort_of_many_runs_keeps_equal_keys_in_order(distinct):
    rng, dtype = random.Random(distinct), np.dtype([("key", "u8"), ("place", "u4")])
    keys, sorter = [rng.randrange(distinct) for _ in range(1500)], ExternalSorter(dtype, "key")
    for start in range(0, len(keys), 100):
        sorter.add(records(dtype, keys[start : start + 100], range(start, start + 100)))
    assert [item for part in sorter.parts() for item in part.tolist()] == sorted(zip(keys, range(1500), strict=True))


@pytest.mark.parametrize(
    "write",
    [lambda rows: "\n".join(map(json.dumps, rows)), json.dumps, lambda rows: json.dumps(rows, indent=1)],
    ids=["lines", "one line", "indented"],
)
def test_a_shuffled_trace_gives_the_exact_curve_and_shape(tmp_path, write):
    requests, rng = generated(5, 120).requests, random.Random(0)
    times_ms = sorted(rng.sample(range(9000), len(requests)))
    rows = [
        {"timestamp": 1760000000000 + ms, "input_length": prompt, "output_length": output, "hash_ids": blocks}
        for ms, (_, prompt, output, blocks) in zip(times_ms, requests, strict=True)
    ]
    (tmp_path / "trace").write_text(write(rng.sample(rows, len(rows))))
    trace = open_trace(tmp_path / "trace")
    geometry, curve = measure(trace)

    prompts, sizes = [request.blocks for request in requests], (1, 5, 20, 60, 200, 10**6)
    assert [curve.hit_rate(size) for size in sizes] == [plain_lru(prompts, size) for size in sizes]
    assert (trace.block_tokens, curve.distinct_blocks) == (64, len({block for each in prompts for block in each}))
    assert [request[1:3] for request in trace.requests] == [request[1:3] for request in requests]
    assert geometry.busiest_second == max(Counter((ms - times_ms[0]) // 1000 for ms in times_ms).values())
    assert geometry.prompt_tokens["p95"] == sorted(request.prompt_tokens for request in requests)[113]
    used_ms, pauses_ms = {}, []
    for ms, blocks in zip(times_ms, prompts, strict=True):
        if (middle := blocks[len(blocks) // 2]) in used_ms:
            pauses_ms.append(ms - used_ms[middle])
        used_ms |= dict.fromkeys(blocks, ms)
    assert geometry.continuations == len(pauses_ms)
    assert geometry.pause_s["max"] == pytest.approx(max(pauses_ms) / 1000, abs=1e-5)


@pytest.mark.parametrize(("scope", "distinct"), [("local", 4), ("global", 2)])
def test_a_long_session_keeps_its_blocks_from_start_to_end(tmp_path, scope, distinct):
    turns = [{"t": t, "in": 128, "out": 1, "hash_ids": [1, 2]} for t in range(30)]
    (tmp_path / "trace").write_text(2 * json.dumps({"hash_id_scope": scope, "block_size": 64, "requests": turns}))
    geometry, curve = measure(open_trace(tmp_path / "trace"))
    assert (geometry.requests, curve.distinct_blocks) == (60, distinct)
