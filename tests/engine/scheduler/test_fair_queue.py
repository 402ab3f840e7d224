"""Within a class, no client can take another's share. No intent is needed for that."""

import pytest

from tests.support.timed_worker import TimedWorker


@pytest.mark.parametrize(
    ("noisy", "times"),
    [
        ({"prompt": 10, "output": 400, "n": 128}, 1),
        ({"prompt": 8000}, 1),
        ({"prompt": 8000, "output": 400, "n": 128}, 2),
        ({"prompt": 400, "output": 400, "tenant": "noisy"}, 24),
        ({"prompt": 10, "output": 4000, "tenant": "noisy"}, 100),
    ],
    ids=["choices", "long-prompt", "both", "queue", "slots"],
)
@pytest.mark.parametrize("tenant", ["", "quiet"])
def test_a_small_request_waits_for_no_more_than_three_steps(noisy, times, tenant):
    worker = TimedWorker({})
    for _ in range(times):
        worker.send("default", **noisy)
    small = [worker.send("default", 10, tenant=tenant, at=at) for at in (0.01, 1.5, 3)]
    worker.run(4)
    assert max(each.ttft for each in small) <= 3 * worker.scheduler.knobs.max_step_s


def test_tenants_get_equal_tokens_whatever_their_numbers_and_sizes():
    worker = TimedWorker({})
    worker.flood("default", 24, 300, tenant="many")
    worker.flood("default", 2, 900, tenant="few")
    worker.run(10)
    worker.flood("default", 20, 50, tenant="newcomer")
    worker.work.clear()
    worker.run(30)
    for tenant in ("many", "few", "newcomer"):
        assert worker.work["default", tenant] / worker.work["default"] == pytest.approx(1 / 3, abs=0.04)


def test_equal_prompts_of_different_tenants_end_in_the_order_of_their_arrival():
    worker = TimedWorker({})
    sent = [worker.send("default", 500, tenant=str(index), at=index / 10) for index in range(5)]
    worker.run(3)
    assert [each.times[0] for each in sent] == pytest.approx([0.5, 1, 1.5, 2, 2.5], abs=0.3)


def test_a_long_prompt_is_not_overtaken_for_ever():
    worker = TimedWorker({})
    long = worker.send("default", 4000)
    worker.flood("default", 3, 100, tenant="busy")
    worker.run(14)
    assert long.ttft < 14


def test_an_equal_class_gets_a_slot_though_another_holds_them_all():
    worker = TimedWorker({"first": {}, "second": {}}, max_running=8)
    worker.flood("first", 20, 10, 5000)
    worker.run(1)
    sent = [worker.send("second", 10, 5000, tenant="t") for _ in range(8)]
    worker.run(1)
    assert sum(bool(each.times) for each in sent) == 4
    assert worker.scheduler.preemptions == 4


def test_a_long_prompt_is_overtaken_by_no_more_than_its_own_work_however_many_clients_there_are():
    worker = TimedWorker({})
    worker.flood("default", 50, 100)
    long = worker.send("default", 2000, at=1)
    worker.run(12)
    assert long.ttft < 5 + 2 + 2 + 1  # those ahead of it, those that overtake it, itself, and the steps' fixed cost


def test_a_minimum_share_finishes_a_prompt_that_needs_the_blocks_of_a_higher_class_and_then_repays_it():
    worker = TimedWorker({"high": {}, "low": {"priority": 0}}, blocks=512)
    worker.flood("high", 3, 3000, 10)
    worker.flood("low", 1, 6000)
    worker.run(130)
    assert any(each.times for each in worker.served.values() if each.traffic_class == "low")
    assert worker.work["low"] <= 0.12 * worker.work["high"]
