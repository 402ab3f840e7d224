"""Real worker processes, through their sockets."""

import os
import subprocess
import sys
import time
import uuid

import psutil
import pytest

from engine.ipc import wire
from engine.messages import Abort, Recompute
from engine.reports import WorkerInfo
from tests.support.waiting import eventually
from tests.support.workers import WorkerProcess, new_engine, prompt, run, submit

BLOCK_BYTES = 2 * 2 * 64 * 16 * 4  # layers, k and v, head size, tokens, fp32
BLOCKS = 512


@pytest.fixture(scope="module")
def processes(tiny_path):
    tier = "--device-tier-bytes", str(BLOCKS * BLOCK_BYTES)
    with (
        WorkerProcess(tiny_path, *tier, "--kv-listen", "127.0.0.1:0", "--knobs", '{"max_running": 7}') as decoder,
        WorkerProcess(tiny_path, *tier, "--role", "prefill") as prefiller,
    ):
        decoder.connect().close()
        assert decoder.knobs()["max_running"] == 7
        yield decoder, prefiller


def connected(process):
    """After every test, each block must be back."""
    connection = process.connect()
    connection.process = process
    yield connection
    connection.close()
    process.configure()
    eventually(lambda: not any(load.waiting or load.running for load in process.report().classes.values()))
    assert process.report().free_blocks == BLOCKS


@pytest.fixture
def worker(processes):
    yield from connected(processes[0])


@pytest.fixture
def prefiller(processes):
    yield from connected(processes[1])


def split(worker, tokens, **fields):
    """The two Submits of one request."""
    name = uuid.uuid4().hex
    address = fields.pop("send_to", worker.info.kv_address)
    return name, submit(name, tokens, send_to=address, **fields), submit(name, tokens, awaits_kv=True, **fields)


def computed(worker):
    """Tokens, since the last report."""
    return sum(step.tokens for step in worker.process.report().steps)


def alone(tiny, tokens, max_tokens=8, **knobs):
    return run(new_engine(tiny, **knobs), submit("a", tokens, max_tokens))["a"].tokens


def test_it_serves_and_reports(worker, tiny):
    assert (worker.info.device_blocks, worker.info.context_tokens) == (BLOCKS, 8192)
    worker.process.report()
    worker.send(submit("a", prompt(20), traffic_class="chat"))
    assert worker.finish("a").tokens == alone(tiny, prompt(20))
    report = worker.process.report()
    assert [step[:3] for step in report.steps] == [(1, 20, 210), *((1, 1, 21 + done) for done in range(7))]
    assert report.classes["chat"].busy_s == pytest.approx(sum(step.seconds for step in report.steps))


def test_bad_requests_are_refused_and_the_queue_moves_on(worker):
    worker.send(submit("held", [1], awaits_kv=True), submit("held", [2]))
    assert worker.read()[0].finish == "refused"
    worker.send(submit("empty", []), submit("long", [1], 9000), submit("schema", [1], grammar="start: cat"))
    worker.send(submit("good", [1], grammar='start: "true" | "false"'), Abort("unknown"), Recompute("held"))
    assert [worker.finish(name).finish for name in ("empty", "long", "schema")] == ["refused"] * 3
    assert (worker.finish("good").finish, worker.finish("held").finish) == ("stop", "length")


def test_a_dropped_connection_aborts_its_own_requests_only(worker):
    other = worker.process.connect()
    other.send(submit("theirs", [1], awaits_kv=True, traffic_class="theirs"), submit("long", [1], 8000))
    other.read()
    worker.send(submit("mine", [1], awaits_kv=True))
    other.close()
    eventually(lambda: "theirs" not in worker.process.report().classes)
    worker.send(Recompute("mine"))
    assert worker.finish("mine").finish == "length"


def test_a_gateway_that_does_not_read_holds_up_no_step(worker):
    worker.send(submit("unread", [1], 1500, logprobs=20))  # more than a socket's buffer holds
    other = worker.process.connect()
    other.send(submit("read", [2], 1600))
    assert len(other.finish("read").tokens) == 1600
    other.close()
    assert len(worker.finish("unread").logprobs) == 1500


def test_an_idle_worker_does_not_wake(worker):
    worker.send(submit("a", [1]))
    worker.finish("a")
    process = psutil.Process(worker.process.process.pid)

    def asleep():
        before = process.num_ctx_switches().voluntary, process.cpu_times()[:2]
        time.sleep(0.5)
        return before == (process.num_ctx_switches().voluntary, process.cpu_times()[:2])

    eventually(asleep)


def test_a_trial_expires_while_idle_and_a_confirmed_one_does_not(worker):
    process = worker.process
    process.configure(0.2, token_budget=32)
    process.configure(token_budget=64)
    process.configure(0.5, token_budget=128, weights="int8")
    eventually(lambda: process.knobs()["token_budget"] == 64)
    assert process.report().formats_key.startswith("fp32")


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [({"weights": "fp8"}, "not been measured"), ({"token_budgte": 9}, "token_budgte"), ({"max_running": 0}, "max_r")],
)
def test_knobs_that_cannot_be_applied_change_nothing(worker, knobs, cause):
    before = worker.process.knobs()
    with pytest.raises(wire.CallError, match=cause):
        worker.process.configure(speculation=2, **knobs)
    assert worker.process.knobs() == before


@pytest.mark.parametrize("length", [1, 2, 16, 17, 33, 100])
def test_the_decoder_computes_one_token_of_a_transferred_prompt(worker, prefiller, tiny, length):
    tokens = prompt(length, seed=length)
    name, prefill, decode = split(worker, tokens)
    computed(worker)
    worker.send(decode)
    prefiller.send(prefill)
    assert worker.finish(name).tokens == alone(tiny, tokens)
    assert computed(worker) == 8
    assert prefiller.finish(name).transfer_bytes == -(-(length - 1) // 16) * BLOCK_BYTES


def test_kv_may_come_first_and_only_missing_blocks_cross(worker, prefiller, tiny):
    for length, blocks in [(70, 5), (100, 3)]:
        tokens = prompt(70, seed=7) + prompt(length - 70)
        name, prefill, decode = split(worker, tokens)
        prefiller.send(prefill)
        sent = prefiller.finish(name)
        assert (sent.finish, sent.transfer_bytes) == ("sent", blocks * BLOCK_BYTES)
        computed(worker)
        worker.send(decode)
        assert worker.finish(name).tokens == alone(tiny, tokens)
        assert computed(worker) == 8
    assert sent.cached_tokens == 64


def test_a_prompt_in_many_parts_arrives_whole_and_its_prefix_can_then_be_fetched(worker, prefiller, tiny):
    tokens, address = prompt(700, seed=11), worker.info.kv_address
    prefiller.process.configure(token_budget=80)
    worker.process.report()
    worker.send(submit("parts", tokens, 4, awaits_kv=True)), prefiller.send(submit("parts", tokens, send_to=address))
    assert prefiller.finish("parts").transfer_bytes == 44 * BLOCK_BYTES
    expected = run(new_engine(tiny), submit("a", tokens, 4))["a"].tokens
    assert worker.finish("parts").tokens == expected
    assert sum(step.tokens for step in worker.process.report().steps) == 4
    worker.process.configure(device_tier_bytes=BLOCK_BYTES), worker.process.configure()
    worker.send(submit("fetch", tokens, 4, awaits_kv=True))
    prefiller.send(submit("fetch", tokens[:688], send_to=address, cached_only=True))
    assert (worker.finish("fetch").cached_tokens, worker.results["fetch"].tokens) == (688, expected)


def test_a_part_that_is_declined_ends_the_prefill_and_the_prompt_is_recomputed(worker, prefiller):
    tokens = prompt(4000, seed=12)
    prefiller.process.configure(token_budget=80, wire_kv_format="int8")
    worker.send(submit("late", tokens, 1, awaits_kv=True))
    prefiller.send(submit("late", tokens, send_to=worker.info.kv_address))
    assert "the workers differ" in prefiller.finish("late").error
    worker.send(Recompute("late"))
    assert (worker.finish("late").finish, worker.results["late"].cached_tokens) == ("length", 0)


def test_formats_that_differ_end_in_recompute(worker, prefiller, tiny):
    prefiller.process.configure(weights="int4")
    name, prefill, decode = split(worker, prompt(50, seed=8))
    worker.send(decode)
    prefiller.send(prefill)
    assert "the workers differ" in prefiller.finish(name).error
    assert worker.finish(name).tokens == alone(tiny, prompt(50, seed=8))


def test_an_abort_at_any_point_returns_every_block(worker, prefiller):
    for turn in range(20):
        name, prefill, decode = split(worker, prompt(300, seed=100 + turn), max_tokens=500)
        worker.send(decode)
        prefiller.send(prefill)
        time.sleep(turn / 1000)
        worker.send(Abort(name))
        prefiller.send(Abort(name))
    name, prefill, decode = split(worker, prompt(30))
    worker.send(decode)
    prefiller.send(prefill)
    assert (prefiller.finish(name).finish, worker.finish(name).finish) == ("sent", "length")
    for connection in (worker, prefiller):
        assert connection.process.report().free_blocks == BLOCKS


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--model", "./nowhere"], "nowhere"), (["--kv-listen", "127.0.0.1:0"], "SETPOINT_KV_SECRET")],
)
def test_a_failure_to_start_is_one_line_and_status_2(tiny_path, tmp_path, arguments, cause):
    command = [sys.executable, "-P", "-m", "engine.worker", "--name", "w", "--model", tiny_path, *arguments]
    command += ["--control", tmp_path / "c", "--requests", tmp_path / "r"]
    ended = subprocess.run(command, env=os.environ | {"SETPOINT_KV_SECRET": ""}, capture_output=True, text=True)
    assert ended.returncode == 2
    assert cause in ended.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_sigterm_ends_it_once_its_requests_have_finished_and_removes_its_sockets(tiny_path):
    with WorkerProcess(tiny_path) as worker:
        connection = worker.connect()
        connection.send(submit("a", [1], 200))
        connection.results.take(connection.read())
        worker.process.terminate()
        assert len(connection.finish("a").tokens) == 200
        assert worker.process.wait(60) == 0
        assert not worker.control.exists() and not worker.requests.exists()
        connection.close()


def test_a_new_role_is_announced_and_so_is_its_expiry(worker):
    worker.process.configure(expires_s=0.5, role="prefill")
    assert [worker.read(WorkerInfo).role for _ in range(2)] == ["prefill", "both"]
