"""From intents to the gateway's caps, and from the gateway's reports to their states."""

import pytest

from engine.reports import ClassLoad, level_name
from intent.errors import InputError
from planner.metrics.readings import read
from tests.support.world import World, intent


def test_the_caps_of_a_class_and_of_its_tenants_are_kept_apart_each_in_its_time_zone(tmp_path):
    world, rag = World(tmp_path), {"class": "rag"}
    world.controller.amend(
        [
            intent("rag", "concurrency <= 32", "tokens <= 9M/day", "engine_share >= 30%", priority="low"),
            intent("each", "concurrency <= 8", "tokens <= 2M/day", per="tenant", timezone="Asia/Tokyo", **rag),
            intent("stricter", "tokens <= 1M/day", per="tenant", timezone="Asia/Tokyo", **rag),
        ]
    )
    knobs = world.configuration.gateway.classes["rag"]
    assert (knobs.priority, knobs.max_sequences, knobs.each_tenant.max_sequences) == (20, 32, 8)
    budgets = [(per, each.limit, each.timezone) for per, each in knobs.all_budgets]
    assert budgets == [("class", 9e6, "UTC"), ("tenant", 1e6, "Asia/Tokyo")]
    assert world.knobs.classes["rag"].floor == 0.3


def test_spend_needs_a_price_on_every_worker(tmp_path):
    price, capped = {"input": 1, "output": 2}, [intent("rag", "spend <= $5/day")]
    with pytest.raises(InputError, match="worker w1 has no price"):
        World(tmp_path, workers=[{"name": "w0", "price": price}, {"name": "w1"}]).controller.amend(capped)
    world = World(tmp_path, price={"input": 7, "output": 8}, workers=[{"name": "w0", "price": price}, {"name": "w1"}])
    world.controller.amend(capped)
    assert {name: each.input for name, each in world.configuration.gateway.prices.items()} == {"w0": 1, "w1": 7}


def test_enforced_caps_are_met_under_a_flood_and_start_no_plan(tmp_path):
    world = World(tmp_path)
    world.controller.amend(
        [
            intent("rag", "input_throughput <= 100/s", "concurrency <= 2"),
            intent("trial", "tokens <= 500/month", "request_rate <= 2/s", per="tenant"),
        ]
    )
    world.periodic = {"rag": (0.05, 40, 4), "trial": (0.1, 20, 5)}
    world.run(30)
    rag, trial = world.status("rag"), world.status("trial")
    assert (rag.state, trial.state, trial.per, world.chosen) == ("met", "met", "tenant", [])
    assert [each.observed for each in rag.objectives] == [pytest.approx(100, rel=0.1), 2]
    assert (trial.objectives[0].observed, trial.objectives[0].reason) == (500, "used up")


@pytest.mark.parametrize(
    ("cap", "within", "beyond"),
    [("concurrency <= 4", 4, 5), ("request_rate <= 2/s", 2, 2.2), ("tokens <= 1M/day", 1e6 + 500, 1.1e6)],
)
def test_a_tenant_beyond_its_cap_is_a_violation(tmp_path, cap, within, beyond):
    world, stated = World(tmp_path), intent("rag", cap, per="tenant")
    world.run(1)
    assurance, [objective] = world.controller.assurance, stated.objectives
    for level, holds in (within, True), (beyond, False):
        assurance.metrics.levels = {"rag": {level_name("tenant", objective.metric, objective.period, "UTC"): level}}
        reading = read(world.site, assurance.record.window(60), stated, objective, assurance.metrics)
        assert (reading.value, reading.excused) == (level, holds)


def test_a_reserved_share_of_the_engine_holds_under_a_higher_class(tmp_path):
    world = World(tmp_path)
    world.controller.amend([intent("vip", priority="critical"), intent("rag", "engine_share >= 30%", priority="low")])
    world.controller.set_frozen(True)
    world.closed = {"vip": (6, 400, 1), "rag": (6, 400, 1)}
    world.run(60)
    rag, vip = (world.tokens_per_s(name, 50) for name in ("rag", "vip"))
    assert rag / (rag + vip) == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize(
    ("bound", "busy_s", "clients", "state"),
    [
        ("<= 20%", 0.2, 4, "met"),
        ("<= 20%", 0.5, 4, "violated"),
        (">= 30%", 0.3, 4, "met"),
        (">= 30%", 0.1, 4, "violated"),
        (">= 30%", 0.1, 1, "met"),  # nothing of it waits
    ],
)
def test_a_share_of_the_engine_is_judged_by_the_workers_own_time(tmp_path, bound, busy_s, clients, state):
    def reports(after):
        found = real(after)
        found.workers["w0"].classes["rag"] = ClassLoad(busy_s=busy_s)
        return found

    world = World(tmp_path)
    world.controller.amend([intent("rag", f"engine_share {bound}")])
    world.controller.set_frozen(True)
    real, world.reports, world.closed = world.reports, reports, {"rag": (clients, 400, 1)}
    world.run(30)
    [share] = world.status("rag").objectives
    assert (share.state, share.observed) == (state, pytest.approx(busy_s, rel=0.1))
