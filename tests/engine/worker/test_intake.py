"""A flood on its way into a worker holds up no other client."""

import asyncio
import itertools
import threading
from functools import partial

import pytest

from engine.kv import keys
from engine.messages import Sampling, Submit
from engine.process.fair_threads import FairThreads
from engine.process.work_queue import Submitter
from engine.worker.intake import Intake
from tests.support.workers import new_engine

BULK, VIP = Submitter(0, "bulk", "a"), Submitter(80, "vip", "")


def test_requests_enter_by_priority_and_in_turns_and_only_a_few_between_two_steps(monkeypatch):
    clock, intake, added = itertools.count(step=0.004), Intake(), []
    monkeypatch.setattr("engine.worker.intake.time.perf_counter", lambda: next(clock))
    senders = [*[BULK] * 2048, Submitter(0, "bulk", "b"), Submitter(0, "other", ""), VIP]
    for number, client in enumerate(senders):
        intake.push(client, str(number), partial(added.append, number))
    intake.drop("1")
    intake.add_some()
    assert added == [2050, 0, 2049]
    intake.add_some()
    assert added[3:] == [2048, 2]


def test_the_choices_of_a_prompt_hash_it_once(tiny, monkeypatch):
    hashed, real = [], keys.next_key
    monkeypatch.setattr(keys, "next_key", lambda *given: hashed.append(given) or real(*given))
    engine, prompt = new_engine(tiny), [1, 2, 3] * 60
    for number in range(128):
        engine.add(Submit(str(number), prompt, Sampling(1)))
    assert len(hashed) == len(prompt) // 16
    engine.add(Submit("salted", prompt, Sampling(1), tenant="other"))
    sequences = engine.scheduler.sequences
    assert sequences["127"].reusable_keys() == sequences["0"].reusable_keys()
    assert not set(sequences["salted"].reusable_keys()) & set(sequences["0"].reusable_keys())


def test_a_timed_request_hears_its_share_of_every_step(tiny):
    engine, outputs = new_engine(tiny), []
    engine.add(Submit("a", [1] * 90, Sampling(3), "timed", is_timed=True))
    engine.add(Submit("b", [2] * 10, Sampling(3), "other"))
    while engine.has_work:
        outputs += engine.step()
    assert {each.id for each in outputs if each.busy_s} == {"a"}
    assert sum(each.busy_s for each in outputs) == pytest.approx(engine.report().classes["timed"].busy_s)


async def test_slow_work_holds_up_only_its_own_client_and_cancelled_work_never_runs():
    threads, release, ran = FairThreads("test"), threading.Event(), []
    flood = [asyncio.create_task(threads.run(BULK, 60_000, release.wait)) for _ in range(24)]
    cancelled = asyncio.create_task(threads.run(BULK, 60_000, partial(ran.append, "cancelled")))
    await asyncio.sleep(0)
    try:
        cancelled.cancel()
        for client, size_bytes in (VIP, 60_000), (Submitter(0, "bulk", "b"), 60_000), (BULK, 9000):
            await asyncio.wait_for(threads.run(client, size_bytes, partial(ran.append, client)), 30)
        with pytest.raises(ZeroDivisionError):
            await threads.run(VIP, 1, lambda: 1 / 0)
    finally:
        release.set()
    await asyncio.gather(*flood)
    assert len(ran) == 3
