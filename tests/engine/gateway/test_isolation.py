"""One client cannot harm another. Nothing here is timed: the noisy client's work is held while the quiet one is served.

The scheduler's part is in tests/engine/scheduler/test_fair_queue.py, and the worker's in tests/engine/worker.
"""

import asyncio
import contextlib
import threading

import pytest

from engine.gateway import limits
from engine.gateway.admission.capacity import SharedCapacity
from engine.gateway.admission.tenants import Caller
from engine.gateway.errors import RequestError
from engine.worker.requests import MAX_REQUESTS
from tests.support.waiting import until

CLASSES = {"vip": {"priority": 80}, **{name: {"priority": 0} for name in ("bulk", "b2", "b3", "b4", "quiet")}}


@pytest.fixture
async def rig(start):
    rig = await start("both", context_tokens=8192)
    await rig.configure(**CLASSES)
    return rig


@pytest.fixture
async def connect():
    writers = []

    async def connect(rig, head=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(rig.url.rpartition(":")[2]))
        writers.append(writer)
        writer.write(head)
        return reader

    yield connect
    for writer in writers:
        writer.close()


def upload_head(traffic_class, size_bytes):
    lines = ["POST /v1/completions HTTP/1.1", "Host: x", f"X-Setpoint-Class: {traffic_class}"]
    return "\r\n".join([*lines, f"Content-Length: {size_bytes}", "", "{"]).encode()


async def is_served(rig, *args, **fields):
    rig.says("ok")
    status = (await rig.post(*args, **fields)).status
    rig.worker.answer = None
    return status == 200


async def test_a_flood_of_choices_is_refused_long_before_a_worker_is_full(rig):
    flood = [rig.begin("bulk", n=128, max_tokens=400) for _ in range(128)]
    await until(lambda: 128 * sum(each.done() for each in flood) + len(rig.worker.submits) == 128 * 128)
    assert {each.result().status for each in flood if each.done()} == {429}
    assert 0 < len(rig.worker.submits) < limits.OPEN_SEQUENCES < MAX_REQUESTS
    assert await is_served(rig, "vip", n=128)
    assert await is_served(rig, "quiet")


def test_classes_that_hold_all_they_can_leave_room_for_each_higher_priority_and_for_their_equals():
    def fill(caller, priority):
        with contextlib.suppress(RequestError):
            for count in range(capacity.size):  # noqa: B007
                held.enter_context(capacity.holding(caller, priority, 1))
        return count

    capacity = SharedCapacity(limits.OPEN_REQUESTS, "requests")
    with contextlib.ExitStack() as held:
        assert all(fill(Caller(f"bulk{number}", ""), 0) >= 50 for number in range(4))
        assert fill(Caller("bulk3", "another"), 0) >= 10
        for priority in 0, 20, 40, 60:
            assert sum(fill(Caller(f"{priority}-{number}", ""), priority) for number in range(30))
        assert fill(Caller("vip", ""), 80) >= 500
    assert capacity.used == 0


async def test_best_effort_classes_cannot_take_all_open_requests(rig):
    rig.gateway.admission.connections.size = 64
    flood = [rig.begin(name) for name in ("bulk", "b2", "b3", "b4") for _ in range(16)]
    await until(lambda: sum(each.done() for each in flood) + len(rig.worker.submits) == 64)
    assert len(rig.worker.submits) <= 32
    assert await is_served(rig, "vip")


@pytest.mark.parametrize("quiet", [{"traffic_class": "vip"}, {"traffic_class": "bulk", "tenant": "other"}])
async def test_a_request_does_not_wait_for_the_tokenizing_of_a_flood(rig, processor, monkeypatch, quiet):
    def process(body, context_tokens):
        if body.prompt.startswith("flood"):
            begun.append(body)
            release.wait()
        return real(body, context_tokens)

    real, release, begun = processor.process, threading.Event(), []
    monkeypatch.setattr(processor, "process", process)
    flood = [rig.begin("bulk", prompt="flood " * 1500) for _ in range(16)]
    try:
        await until(lambda: rig.gateway.admission.open_requests == 16 and len(begun) == 2)
        assert await is_served(rig, prompt="quiet " * 1500, **quiet)
        assert len(begun) == 2
    finally:
        rig.says("ok")
        release.set()
    assert {(await each).status for each in flood} == {200}


async def test_the_choices_of_a_prompt_send_it_once_and_wait_as_one(rig):
    rig.begin("bulk", prompt=[7] * 8000, n=128, max_tokens=1)
    await rig.worker.submitted(128)
    first, *others = rig.worker.submits
    assert first.prompt == [7] * 8000 and first.parent
    assert all(each.prompt is first.prompt and each.parent == first.parent for each in others)


async def test_bodies_that_never_end_hold_a_bounded_amount_of_memory(rig, connect):
    readers = [await connect(rig, upload_head("bulk", limits.BODY_BYTES)) for _ in range(100)]
    answers = [asyncio.create_task(each.readline()) for each in readers]
    await until(lambda: sum(each.done() for each in answers) + rig.gateway.admission.connections.used == 100)
    assert {each.result().split()[1] for each in answers if each.done()} == {b"429"}
    assert rig.gateway.admission.connections.used * limits.BODY_BYTES <= limits.OPEN_BODY_BYTES / 2
    assert await is_served(rig, "vip")
    assert await is_served(rig, "bulk", tenant="other")
    for each in answers:
        each.cancel()


async def test_a_class_at_its_cap_is_refused_before_its_body_is_read(rig, connect):
    await rig.configure(bulk={"max_request_rate": 0.001})
    assert await is_served(rig, "bulk")
    assert b" 429 " in await (await connect(rig, upload_head("bulk", limits.BODY_BYTES))).readline()


async def test_idle_connections_make_room_and_an_open_request_keeps_its_own(start, connect, monkeypatch):
    monkeypatch.setattr("engine.gateway.server.allow_connections", lambda _: 16)
    rig = await start("both")
    pending = rig.begin()
    submit = await rig.worker.submitted()
    idle = [await connect(rig) for _ in range(40)]
    assert await idle[0].read() == b""
    assert await is_served(rig)
    rig.says("ok")
    rig.worker.play(submit)
    assert (await pending).status == 200


async def test_a_tenant_that_fills_its_class_keeps_no_other_out(rig):
    await rig.configure(default={"max_in_flight": 24})
    for _ in range(24):
        rig.begin(tenant="noisy")
    await rig.worker.submitted(24)
    assert not await is_served(rig, tenant="noisy")
    assert await is_served(rig, tenant="quiet")
    assert {each.fairness_id for each in rig.worker.submits} == {"noisy", "quiet"}


async def test_each_prompt_of_a_request_counts_against_the_request_rate(rig):
    await rig.configure(default={"max_request_rate": 0.01})
    assert await is_served(rig, prompt=["a"] * 32)
    assert int((await rig.post()).headers["Retry-After"]) > 3100
