"""The twin against arithmetic."""

import pytest

from engine.reports import Guesses, RequestShape
from planner.twin.link_rates import GOODPUT
from planner.twin.twin import Twin
from planner.twin.workload import Demand
from tests.support.split_cluster import CAPACITY, CHAT, FLOOD, desired_on, forecast, split_site
from tests.support.world import site, step_s


def test_a_lone_request_takes_one_step():
    result, goal = forecast(site(), "ttft <= 1s", {"chat": CHAT})
    assert result.value(goal.intent, goal.objective) == pytest.approx(step_s("fp32", 1, 64), rel=0.01)


def test_across_a_link_the_first_token_takes_prefill_transfer_and_one_decode_step():
    result, goal = forecast(split_site(), "ttft <= 1s", {"chat": CHAT})
    expected_s = step_s("fp32", 1, 63) + 64 * 46080 * 8 / (CAPACITY * GOODPUT) + step_s("fp32", 1, 1)
    assert result.value(goal.intent, goal.objective) == pytest.approx(expected_s, rel=0.02)


def test_a_flood_alone_is_served_at_the_speed_of_full_steps():
    result, _ = forecast(site(), "ttft <= 1s", {"default": FLOOD})
    assert result.tokens_per_s == pytest.approx(512 / step_s("fp32", 4, 512), rel=0.25)


def test_drafts_speed_up_decode_by_as_much_as_they_are_right():
    desired, demands = desired_on(site(), "tpot mean <= 1s"), {"chat": Demand((RequestShape(8, 0, 200),), clients=1)}
    drafting, goal = desired.stated.overlaid({"worker/w0": {"speculation": 2}}), desired.goals[0]
    result = Twin(desired.site, demands, {}, {}, guesses={"w0": Guesses(100, 100, 50)}).run(drafting)
    assert result.value(goal.intent, goal.objective) == pytest.approx(step_s("fp32", 1, 3) / 1.75, rel=0.07)
    assert result.tokens_per_s == pytest.approx(1.75 / step_s("fp32", 1, 3), rel=0.1)


def test_a_sample_of_the_workers_foresees_what_all_of_them_do(monkeypatch):
    large = site(workers=[{"name": f"w{index}"} for index in range(16)])
    demands = {"chat": Demand(CHAT.shapes, (16,)), "default": Demand(FLOOD.shapes, clients=64)}
    sampled, goal = forecast(large, "ttft <= 1s", demands)
    monkeypatch.setattr("planner.twin.sample.FEW_WORKERS", 16)
    whole, _ = forecast(large, "ttft <= 1s", demands)
    assert sampled.outcome.classes["chat"].latencies != whole.outcome.classes["chat"].latencies
    assert sampled.tokens_per_s == pytest.approx(whole.tokens_per_s, rel=0.05)
    assert sampled.value(goal.intent, goal.objective) == pytest.approx(
        whole.value(goal.intent, goal.objective), rel=0.1
    )
