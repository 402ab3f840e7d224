"""The twin against arithmetic, and planning for a prefill and a decode worker that share a link."""

import math

import pytest
from msgspec.structs import replace

from engine.reports import Guesses, RequestShape, StepSample
from intent.cluster.schema import Cluster
from planner.metrics.readings import MetricReading
from planner.model.desired import Desired
from planner.model.site import Site
from planner.model.step_time import fit
from planner.propose.graph import propose
from planner.propose.situation import Situation
from planner.twin.link_rates import GOODPUT
from planner.twin.twin import Twin
from planner.twin.workload import Demand, LinkLoad
from tests.support.world import START, Answers, intent, profile, site, step_s

CAPACITY = 400e6
BACKUP = "backup (port 873)"
CHAT = Demand((RequestShape(64, 0, 1),), arrivals=(1, 0))
FLOOD = Demand((RequestShape(400, 0, 16),), clients=8)


def split_site():
    workers = [{"name": "p0", "role": "prefill"}, {"name": "d0", "role": "decode"}]
    cluster = Cluster(workers=workers, links=[{"name": "kv", "interface": "eth1", "capacity": CAPACITY}])
    info = site().workers["w0"]
    return Site(
        cluster,
        {"p0": replace(info, role="prefill"), "d0": replace(info, role="decode", kv_address=("10.0.0.2", 7100))},
    )


def desired_on(site, objective):
    backup = intent("backup", priority="best-effort", match={"port": 873})
    return Desired(site, {}).with_intents([intent("chat", objective, priority="high"), backup], (), START)


def forecast(site, objective, demands, links=None):
    desired = desired_on(site, objective)
    return Twin(site, demands, {}, links or {}).run(desired.configuration), desired.goals[0]


def test_the_step_time_is_recovered_from_a_profile_and_corrected_from_live_steps():
    model = fit(tuple(profile("fp32").steps))
    assert model.seconds(7, 130, 9000) == pytest.approx(step_s("fp32", 7, 130), rel=0.01)
    assert model.slowdown([StepSample(2, 40, 800, 3 * step_s("fp32", 2, 40))] * 6) == pytest.approx(3, rel=0.01)


def test_a_noisy_profile_never_makes_a_larger_step_faster():
    steps = (
        StepSample(1, 1, 1, 0.05),
        StepSample(4, 4, 9, 0.02),
        StepSample(1, 16, 99, 0.03),
        StepSample(1, 64, 999, 0.1),
    )
    times = [fit(steps).prefill_s(tokens) for tokens in range(1, 600)]
    assert times == sorted(times)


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


def planned(objective, observed, demands, link, advisor=None):
    desired = desired_on(split_site(), objective)
    twin = Twin(desired.site, demands, {}, {"kv": link})
    situation = Situation(desired.intents, {desired.goals[0]: MetricReading(observed, 20)}, desired.stated, {}, twin)
    return propose(situation, "drift", START, advisor, lambda: None).plan


def test_a_path_that_lost_capacity_is_diagnosed_and_followed():
    link = LinkLoad(200_000_000, {BACKUP: math.inf}, 0.05)
    plan = planned("ttft <= 400ms", 0.9, {"chat": CHAT}, link, Answers("link_reserved", "path_followed"))
    assert "delivers only 200Mbit/s of 400Mbit/s" in plan.diagnosis
    assert plan.rounds[0].objection == "it would not help"
    assert [(change.target, change.knob) for change in plan.changes] == [("link/kv", "min_rate_bit_s")]


def test_a_flood_is_mended_on_the_prefill_worker_alone():
    plan = planned("ttft <= 600ms", 1.2, {"chat": CHAT, "default": FLOOD}, LinkLoad(None, {BACKUP: math.inf}))
    assert plan.remedies == ["chunks_shorter"]
    assert {change.target for change in plan.changes} == {"worker/p0"}
    assert plan.predicted["chat ttft p95"] <= 0.6


def test_a_search_that_is_out_of_time_settles_for_the_first_remedy_that_helps(monkeypatch):
    link = LinkLoad(200_000_000, {BACKUP: math.inf}, 0.05)
    trouble = ("ttft <= 600ms", 1.2, {"chat": CHAT, "default": FLOOD}, link)
    monkeypatch.setattr("planner.propose.search.PATIENCE_S", math.inf)
    thorough = planned(*trouble)
    monkeypatch.setattr("planner.propose.search.PATIENCE_S", 0)
    hasty = planned(*trouble)
    assert thorough.remedies[:2] == ["path_followed", "chunks_shorter"]
    assert hasty.remedies == ["path_followed"]
    assert hasty.twin_runs < thorough.twin_runs


def test_drafts_speed_up_decode_by_as_much_as_they_are_right():
    desired, demands = desired_on(site(), "tpot mean <= 1s"), {"chat": Demand((RequestShape(8, 0, 200),), clients=1)}
    drafting, goal = desired.stated.overlaid({"worker/w0": {"speculation": 2}}), desired.goals[0]
    result = Twin(desired.site, demands, {}, {}, guesses=Guesses(100, 100, 50)).run(drafting)
    assert result.value(goal.intent, goal.objective) == pytest.approx(step_s("fp32", 1, 3) / 1.75, rel=0.07)
    assert result.tokens_per_s == pytest.approx(1.75 / step_s("fp32", 1, 3), rel=0.1)


@pytest.mark.parametrize(("right", "remedies"), [(800, ["drafts_added"]), (100, None)])
def test_drafts_are_planned_only_for_text_that_repeats(right, remedies):
    desired, demands = desired_on(site(), "tpot <= 20ms"), {"chat": Demand((RequestShape(8, 0, 100),), (1, 0, 0, 0))}
    twin = Twin(desired.site, demands, {}, {}, guesses=Guesses(1000, 900, right))
    situation = Situation(desired.intents, {desired.goals[0]: MetricReading(0.027, 20)}, desired.stated, {}, twin)
    plan = propose(situation, "drift", START, None, lambda: None).plan
    assert (plan and plan.remedies) == remedies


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
