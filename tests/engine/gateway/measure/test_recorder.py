import json

from engine.gateway.measure.recorder import Recorder
from setpoint.traffic.traces import read_trace
from tests.support.waiting import until


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.is_file() else []


async def test_a_trace_keeps_shared_prefixes_across_a_restart_but_not_across_tenants(rig, tmp_path):
    path = tmp_path / "trace.jsonl"
    rig.says("ok")
    for count, fields in enumerate([{}, {}, {"cache_salt": "another"}], 1):
        rig.gateway.models.default.recorder = Recorder(path, b"secret")
        await rig.post(prompt=[9] * 32 + [count] * 20, **fields)
        await until(lambda count=count: len(rows(path)) == count)
    assert [request.blocks for request in read_trace(path).requests] == [(0, 1, 2), (0, 1, 3), (4, 5, 6)]
    assert set(rows(path)[0]) == {"timestamp", "class", "input_length", "output_length", "block_size", "hash_ids"}


async def test_a_full_file_is_set_aside_and_one_that_cannot_be_written_stops_no_request(
    rig, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("engine.gateway.measure.recorder.FILE_BYTES", 1)
    path = tmp_path / "trace.jsonl"
    rig.says("ok")
    rig.gateway.models.default.recorder = Recorder(path, b"secret")
    for tokens in (1, 2, 3):
        await rig.post(prompt=[9] * tokens)
        await until(lambda tokens=tokens: [row["input_length"] for row in rows(path)] == [tokens])
    assert [row["input_length"] for row in rows(tmp_path / "trace.jsonl.1")] == [2]
    path.unlink(), path.mkdir()
    assert (await rig.post()).status == 200
    await until(lambda: "can't record the trace" in caplog.text)
