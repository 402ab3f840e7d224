"""Precautions against the floods that intents announce."""

import math

from engine.reports import RequestShape
from planner.metrics.readings import MetricReading
from planner.model.desired import Desired
from planner.propose.graph import propose
from planner.propose.situation import Situation
from planner.twin.twin import Twin
from planner.twin.workload import Demand, LinkLoad
from tests.support.flood import CHAT, FLOOD, TARGET_S, chat
from tests.support.split_cluster import split_site
from tests.support.world import START, World, intent


def announced(tmp_path):
    world = World(tmp_path)
    world.controller.amend([chat(), intent("batch", priority="low")])
    return world


def test_an_announced_flood_breaks_nothing_when_it_comes(tmp_path):
    world = announced(tmp_path)
    world.periodic["chat"] = CHAT
    world.run(30)
    assert "precaution against a flood of batch" in world.chosen[0].rationale
    world.closed["batch"] = FLOOD
    world.run(60)
    assert max(world.ttfts("chat", 90)) <= TARGET_S
    assert [plan.outcome for plan in world.chosen] == ["confirmed"]


def test_a_busy_neighbour_is_met_by_the_scheduler_with_no_new_plan(tmp_path):
    world = announced(tmp_path)
    world.periodic["chat"], world.closed["batch"] = CHAT, FLOOD
    world.run(40)
    planned = len(world.chosen)
    world.slowdown = lambda knobs: 1.8
    world.run(90)
    assert max(world.ttfts("chat", 85)) <= TARGET_S
    assert len(world.chosen) == planned


def test_no_precaution_is_taken_without_traffic_to_protect(tmp_path):
    world = announced(tmp_path)
    world.run(120)
    assert not world.chosen


def test_a_copy_of_equal_priority_is_put_behind_before_it_begins():
    intents = [intent("chat", "kv_transfer_time <= 90ms"), intent("copy", match={"port": 873})]
    desired, demands = (
        Desired(split_site(), {}).with_intents(intents, (), START),
        {"chat": Demand((RequestShape(64, 0, 1),), (1,))},
    )
    twin, goal = Twin(desired.site, demands, {}, {}), desired.goals[0]
    plan = propose(
        Situation(desired.intents, {goal: MetricReading()}, desired.stated, {}, twin),
        "intent",
        START,
        None,
        lambda: None,
    ).plan
    crowded = Twin(desired.site, demands, {}, {"kv": LinkLoad(None, {"copy (port 873)": math.inf})})
    before, after = (crowded.run(each.configuration) for each in (desired, desired.with_changes(plan.changes)))
    assert after.value(goal.intent, goal.objective) <= 0.09 < before.value(goal.intent, goal.objective)
