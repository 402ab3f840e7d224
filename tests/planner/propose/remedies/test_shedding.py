"""Shedding, on a virtual clock: who is shed, when, and for how long."""

import math

import pytest

from planner.control.probation import PATIENCE_S, Probation
from planner.metrics.readings import MetricReading
from planner.model.goal import Goal
from planner.model.plan import Plan
from tests.support.flood import CHAT, chat
from tests.support.world import START, World, intent


def is_limited(world):
    return world.configuration.gateway != world.controller.desired.stated.gateway


def test_overload_sheds_the_lowest_class_alone_and_admits_it_again_afterwards(tmp_path):
    world = World(tmp_path)
    world.controller.amend([chat("2s"), intent("batch", priority="low")])
    world.periodic |= {"chat": CHAT, "batch": (0.3, 400, 4)}
    world.run(200)
    assert set(world.shed) == {"batch"}
    assert max(world.ttfts("batch", 60)) < 30
    assert world.tokens_per_s("batch", 60) > 0.8 * (1 - 0.35) * 512 / (0.025 + 512 * 0.0016)
    world.periodic["batch"] = (3.0, 400, 4)
    world.run(120)
    assert world.configuration.gateway == world.controller.desired.stated.gateway


def test_a_backlog_that_clients_keep_up_by_waiting_their_turn_is_not_shed(tmp_path):
    world = World(tmp_path)
    world.controller.amend([intent("batch", priority="low")])
    world.closed["batch"] = (80, 400, 4)
    world.run(120)
    assert max(world.ttfts("batch", 120)) > 30
    assert not world.shed


def test_a_sudden_queue_in_the_highest_class_is_not_shed(tmp_path):
    world = World(tmp_path)
    world.controller.amend([chat("1s")])
    world.periodic["chat"] = (0.2, 30, 2)
    world.run(30)
    world.slowdown = lambda knobs: 50
    world.run(3)
    world.slowdown = lambda knobs: 1
    world.run(30)
    assert not any(change.knob.endswith("max_in_flight") for plan in world.chosen for change in plan.changes)


def test_a_class_that_a_remedy_can_repair_is_not_shed_first(tmp_path):
    world = World(tmp_path, planner={"mode": "frozen"})
    world.controller.amend([chat("1s"), intent("default", "quality_loss <= 2%")])
    world.periodic["chat"] = (0.15, 130, 1)
    world.run(30)
    world.controller.set_frozen(False)
    world.run(90)
    assert world.knobs.weights == "int8"
    assert not world.shed
    assert world.status("chat").state == "met"


def test_a_remedy_that_ends_an_overload_ends_the_shedding_with_it(tmp_path):
    world = World(tmp_path)
    world.controller.amend([chat("1s")])
    world.periodic["chat"] = (0.15, 130, 1)
    world.run(90)
    assert is_limited(world)
    world.controller.amend([intent("default", "quality_loss <= 2%")])
    world.run(8)
    assert (world.knobs.weights, is_limited(world)) == ("int8", False)
    world.run(60)
    assert world.status("chat").state == "met"


def test_a_limit_left_from_an_overload_does_not_go_on_shedding_a_load_that_fits(tmp_path):
    world = World(tmp_path)
    world.controller.amend([chat("1s")])
    world.periodic["chat"] = (0.15, 130, 1)
    world.run(90)
    assert is_limited(world)
    world.periodic["chat"] = (0.25, 8, 30)  # more in flight than the limit, though none waits
    world.run(150)
    assert not is_limited(world)
    assert world.status("chat").state == "met"


@pytest.mark.parametrize(("missed", "outcome"), [(0.1, "confirmed"), (0.6, "rolled_back")])
def test_a_plan_helps_if_fewer_miss_though_the_percentile_is_still_lost_to_failures(missed, outcome):
    goal = Goal(chat(), chat().objectives[0])
    plan = Plan(
        created_at=START, trigger="drift", proposed_by="search", changes=[], rationale="", predicted={goal.label: 0.3}
    )
    probation = Probation(plan, None, 0.0, {goal: MetricReading(math.inf, 100, missed=0.6)})
    assert probation.verdict(PATIENCE_S, {goal: MetricReading(math.inf, 100, missed=missed)}).outcome == outcome
