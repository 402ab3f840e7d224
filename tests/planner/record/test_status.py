"""What the status and the verdicts say, against what the clients of a virtual cluster saw."""

import math
from dataclasses import replace

import pytest

from intent.objective import Objective
from planner.assurance.judge import Limit, judge_objective
from planner.control.probation import Probation
from planner.metrics.readings import MetricReading
from planner.model.goal import Goal
from planner.model.plan import Plan
from planner.propose import critic
from planner.propose.scoring import Score, best
from planner.reports.report import report
from planner.reports.usage import used
from setpoint.storage.downtime import note_down
from tests.support.drift import BUDGET, LONG_CHAT, VOICE, drifted
from tests.support.flood import CHAT, FLOOD, chat
from tests.support.world import START, World, intent


def objective_of(world, name="chat"):
    return world.status(name).objectives[0]


def sending(tmp_path, *intents, seconds=20):
    world = World(tmp_path)
    world.controller.amend(intents)
    world.periodic["chat"] = CHAT
    world.run(seconds)
    return world


def reported(world, seconds=3600):
    record, intents = world.controller.assurance.record, world.controller.desired.intents
    return report(record, world.site, intents, record.now - seconds, record.now + 1)


def test_an_intent_for_another_class_forgives_no_failure(tmp_path):
    world = sending(tmp_path, intent("chat", "error_rate <= 1%", window="24h"), seconds=35)
    world.fails = lambda _: True
    world.run(30)
    world.fails = lambda _: False
    world.controller.amend([intent("batch", priority="low")])
    world.run(15)
    found = objective_of(world)
    assert (found.state, found.observed, found.samples, found.recovering) == ("violated", 0.375, 80, True)
    assert found.error_budget == -36.5


def test_a_recovery_is_seen_again_soon_after_a_restart(tmp_path):
    world = sending(tmp_path, intent("chat", "error_rate <= 1%", window="30d"))
    world.fails = lambda _: True
    world.run(10)
    world.fails = lambda _: False
    world.restart()
    world.run(12)
    assert (world.status("chat").standing, objective_of(world).samples) == ("recovering", 42)


def test_a_plan_and_its_rollback_leave_the_misses_in_the_window(tmp_path):
    world = drifted(tmp_path, seconds=25)
    assert world.chosen[0].outcome == "confirmed"
    found, missed = objective_of(world), [each for each in world.ttfts("chat", 45) if each > 0.4]
    assert (found.state, found.recovering, world.status("chat").standing) == ("violated", True, "recovering")
    assert found.error_budget == pytest.approx(1 - len(missed) / found.samples / 0.05)
    world.periodic["chat"] = CHAT
    world.controller.roll_back()
    world.run(12)
    assert (objective_of(world).state, objective_of(world).recovering) == ("violated", True)
    world.run(25)
    assert (objective_of(world).state, objective_of(world).recovering) == ("met", False)


def test_streams_that_are_longer_than_the_window_count_when_they_fail(tmp_path):
    world = World(tmp_path)
    world.controller.amend([intent("chat", "error_rate <= 1%", window="10s")])
    world.closed["chat"] = (12, 16, 2000)
    world.run(30)
    world.closed.clear()
    world.fail("chat")
    world.run(1)
    assert (objective_of(world).state, objective_of(world).observed) == ("violated", 1)


def test_the_e2e_and_tpot_of_requests_that_are_longer_than_the_window_count(tmp_path):
    world = World(tmp_path, planner={"mode": "frozen"})
    world.controller.amend([intent("chat", "tpot p95 <= 1s", "e2e p95 <= 60s", window="10s")])
    world.closed["chat"] = (12, 16, 400)
    while not world.finished:
        world.run(1)
    world.run(1)
    tpot, e2e = world.status("chat").objectives
    assert (tpot.samples, e2e.samples) == (12, 12)
    assert 10 < e2e.observed == pytest.approx(400 * tpot.observed, rel=0.04)


def test_a_lost_gateway_is_never_met_and_is_charged_at_the_recent_rate(tmp_path):
    world = sending(tmp_path, intent("chat", "error_rate <= 1%", window="1h"), seconds=40)
    states = []
    judge = world.controller.tick
    world.controller.tick = lambda reports: (judge(reports), states.append(objective_of(world).state))
    world.lose_gateway(30)
    world.run(1)
    assert states == ["unknown"] * 30 + ["violated"]
    assert "31 are an estimate for an outage" in objective_of(world).reason
    found = reported(world)
    (outage,), (own,) = found.outages, found.classes
    assert (outage.cause, outage.charged, outage.seconds, outage.estimated) == ("lost", True, 31, {"chat": 31})
    assert (own.failed, own.estimated, len(world.unseen)) == (0, 31, 30)
    assert any(event.kind == "outage" for event in world.store.events(0))


def test_an_outage_outlasts_a_restart_and_a_stop_on_purpose_is_not_charged(tmp_path):
    world = sending(tmp_path, intent("chat", "error_rate <= 50%", window="1h"), seconds=40)
    world.lose_gateway(9)
    world.run(20)
    world.controller.assurance.record.stop()
    world.time += 600
    world.start_gateway()
    world.restart()
    world.run(1)
    outages = [(each.cause, each.charged, each.seconds, each.estimated) for each in reported(world).outages]
    assert outages == [("lost", True, 10, {"chat": 10}), ("stopped", False, 601, {})]
    assert (objective_of(world).state, objective_of(world).samples) == ("met", 71)


def test_outside_its_schedule_a_class_is_served_as_default_and_counted_under_its_own_name(tmp_path):
    night = intent("chat", "ttft p95 <= 1s", priority="critical", when="22:00-06:00")
    world = sending(tmp_path, night, intent("default", "request_rate <= 5/s", priority="low"))
    usage = used(world.controller.assurance.record, world.site, 0, math.inf)
    assert [(each.traffic_class, each.requests) for each in usage.classes] == [("chat", 20)]
    assert world.knobs.of("chat").priority == world.knobs.of("default").priority
    assert world.configuration.gateway.of("chat").max_request_rate == 5
    assert (world.status("chat").reason, world.controller.status().unclaimed) == ("outside its schedule", [])


def untested(tmp_path):
    """A plan goes live, and all traffic has ended."""
    world = drifted(tmp_path, seconds=0, planner={"mode": "advise"})
    while not world.chosen:
        world.run(1)
    world.periodic.clear(), world._due.clear()
    world.run(13)
    world.controller.approve(world.chosen[0])
    world.run(90)
    assert [(plan.outcome, plan.measured) for plan in world.chosen] == [("unverified", {"default quality_loss": 0.01})]
    assert world.controller.desired.tuning and world.expires_s is None
    return world


@pytest.mark.parametrize("restarted", [False, True])
def test_a_plan_that_no_traffic_tested_is_unverified_and_confirmed_when_it_returns(tmp_path, restarted):
    world = untested(tmp_path)
    if restarted:
        world.restart()
    world.periodic["chat"] = LONG_CHAT
    world.run(30)
    plan = world.chosen[0]
    assert (plan.outcome, list(plan.measured)) == ("confirmed", ["chat ttft p95", "default quality_loss"])
    assert "measured" in plan.verdict


def test_an_unverified_plan_is_rolled_back_if_returning_traffic_shows_that_it_does_harm(tmp_path):
    world = untested(tmp_path)
    tuned = world.knobs
    world.slowdown = lambda knobs: 8.0 if knobs == tuned else 1.0
    world.periodic |= {"chat": LONG_CHAT, "voice": VOICE}
    world.run(45)
    assert world.chosen[0].outcome == "rolled_back"
    assert world.knobs != tuned


def test_an_operator_can_roll_back_an_unverified_plan(tmp_path):
    world = untested(tmp_path)
    assert world.controller.roll_back().outcome == "rolled_back"
    assert world.controller.desired.tuning == {}


def goal(name, objective, priority):
    stated = intent(name, objective, priority=priority)
    return Goal(stated, stated.objectives[0])


CHAT_GOAL, RAG_GOAL = goal("chat", "ttft p95 <= 800ms", "high"), goal("rag", "ttft p95 <= 4s", "normal")


def test_a_verdict_names_an_objective_that_turned_violated_meanwhile():
    plan = Plan(created_at=START, trigger="optimize", proposed_by="search", changes=[], rationale="")
    probation = Probation(plan, None, 0.0, {CHAT_GOAL: MetricReading(0.5, 50), RAG_GOAL: MetricReading()})
    verdict = probation.verdict(11, {CHAT_GOAL: MetricReading(0.6, 10), RAG_GOAL: MetricReading(5.1, 10)})
    assert verdict.reason == "rag ttft p95 <= 4s, measured 5.1s (missed); chat ttft p95 <= 800ms, measured 600ms"


def scored(chat_s, rag_s):
    predicted = {CHAT_GOAL: chat_s, RAG_GOAL: rag_s}
    strains = {goal: value / goal.objective.value for goal, value in predicted.items()}
    return Score({}, predicted, strains, [], type("Forecast", (), {"tokens_per_s": 100}))


@pytest.mark.parametrize(("chat_s", "rag_s"), [(0.7, 6), (0.9, 6), (0.7, 100_000)])
def test_a_lower_priority_never_vetoes_the_remedy_for_a_higher_one(chat_s, rag_s):
    present, remedy = scored(1.76, 3), scored(chat_s, rag_s)
    assert critic.objection(present, remedy) is None
    assert best([present, remedy]) is remedy
    assert not present.improves_on(remedy)


def test_a_lower_priority_is_not_given_up_for_nothing():
    assert critic.objection(scored(1.76, 3), scored(1.7, 6)) == "it would break rag ttft p95 <= 4s"


@pytest.mark.parametrize(
    ("objective", "observed", "limit", "achievable"),
    [
        ("ttft p95 <= 800ms", 1.76, 2.351, 1.76),
        ("ttft p95 <= 800ms", 1.76, 1.2, 1.2),
        ("throughput >= 90/s", 50, 40, 50),
    ],
)
def test_achievable_is_never_worse_than_what_was_observed_and_needs_proof(objective, observed, limit, achievable):
    objective, proof = Objective.parse(objective), Limit(limit, "why", "hard_limit")
    found = judge_objective(objective, MetricReading(observed, 50), proof)
    assert (found.state, found.achievable) == ("infeasible", achievable)
    found = judge_objective(objective, MetricReading(observed, 50), replace(proof, grounds="search"))
    assert (found.state, found.achievable) == ("violated", None)
    assert found.reason.endswith("no remedy found: why")


def test_a_probation_that_outlasts_its_patience_says_why(tmp_path):
    world = drifted(tmp_path, seconds=0)
    while not world.chosen:
        world.run(1)
    world.periodic["chat"] = (8.0, *LONG_CHAT[1:])
    world.run(30)
    assert world.controller.status().planner.startswith(
        "plan 2 is on probation for up to 60 s, since chat ttft p95 has"
    )


def reaction(tmp_path, window):
    world = World(tmp_path)
    world.controller.amend([chat(window=window), BUDGET])
    world.controller.set_frozen(True)
    world.periodic["chat"] = CHAT
    world.run(700)
    world.controller.set_frozen(False)
    world.run(10)
    world.periodic["chat"], began, known = LONG_CHAT, world.now(), len(world.chosen)
    world.run(120)
    return [((plan.created_at - began).total_seconds(), plan.outcome) for plan in world.chosen[known:]]


def test_a_long_window_holds_the_planner_only_while_misses_may_be_chance_and_causes_no_second_plan(tmp_path):
    (tmp_path / "short").mkdir(), (tmp_path / "long").mkdir()
    short, long = reaction(tmp_path / "short", "60s"), reaction(tmp_path / "long", "30d")
    assert [outcome for _, outcome in short] == [outcome for _, outcome in long] == ["confirmed"]
    assert short[0][0] <= long[0][0] <= 10  # 9 misses among 60 are three deviations more than a p95 allows


def test_a_status_that_the_loop_has_not_renewed_is_not_met(tmp_path):
    world = sending(tmp_path, chat())
    assert world.status("chat").state == "met"
    world.time += 6
    assert (world.status("chat").state, objective_of(world).reason) == ("unknown", "the metrics are stale")


def test_idle_hours_do_not_excuse_a_floor_that_is_missed_now(tmp_path):
    world = sending(tmp_path, intent("chat", "throughput >= 500/s", window="1h"), seconds=100)
    assert objective_of(world).state == "met"
    world.closed["chat"] = FLOOD
    world.run(70)
    assert objective_of(world).state == "violated"


@pytest.mark.parametrize(
    "objective", ["request_rate >= 3/s", "throughput >= 50/s", "itl p95 <= 1s", "tpot p95 <= 1s", "e2e p95 <= 5s"]
)
@pytest.mark.parametrize("fault", ["failures", "outage"])
def test_no_objective_of_requests_is_met_when_a_third_of_them_fail(tmp_path, objective, fault):
    world = sending(tmp_path, intent("chat", objective), seconds=30)
    assert objective_of(world).state == "met"
    if fault == "outage":
        world.lose_gateway(15)
    else:
        world.fails = lambda _: True
    world.run(15)
    assert objective_of(world).state == reported(world).classes[0].objectives[0].state == "violated"


def test_a_recovery_lasts_until_there_are_new_misses(tmp_path):
    world = sending(tmp_path, intent("chat", "error_rate <= 0.1%", window="24h"), seconds=25)
    world.lose_gateway(40)
    world.run(15)
    for _ in range(16):
        assert objective_of(world).recovering
        world.run(40)
    world.fails = lambda _: True
    world.run(3)
    assert not objective_of(world).recovering


@pytest.mark.parametrize("silent_s", [2, 15])
def test_the_misses_of_a_workers_fault_cause_no_plan_and_its_return_begins_a_recovery(tmp_path, silent_s):
    world = sending(tmp_path, chat(window="24h"))
    known, reports = len(world.chosen), world.reports
    world.reports, world.fails = lambda after: replace(reports(after), workers={}), lambda _: True
    world.run(silent_s)
    world.reports, world.fails = reports, lambda _: False
    world.run(1)
    assert world.controller.assurance.planning_readings(world.controller.desired)[1] == []
    world.run(12)
    assert (world.status("chat").standing, len(world.chosen)) == ("recovering", known)


def test_what_an_idle_class_missed_long_ago_is_no_cause_for_a_plan(tmp_path):
    world = sending(tmp_path, chat(window="24h"))
    world.controller.set_frozen(True)
    world.periodic["chat"] = LONG_CHAT
    world.run(30)
    del world.periodic["chat"]
    world.run(70)
    assert objective_of(world).state == "violated"
    assert world.controller.assurance.planning_readings(world.controller.desired)[1] == []


def test_down_ends_the_outage_of_a_gateway_that_had_been_killed(tmp_path):
    world = sending(tmp_path, intent("chat", "error_rate <= 1%", window="1h"), seconds=21)
    note_down(world.store.database.path, world.now().timestamp() + 10)
    note_down(world.store.database.path, world.now().timestamp() + 500)
    world.time += 600
    world.start_gateway()
    world.restart()
    world.run(1)
    assert [(each.cause, each.seconds) for each in reported(world).outages] == [("lost", 10), ("stopped", 591)]
