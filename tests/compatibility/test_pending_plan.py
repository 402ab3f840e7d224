"""`pending/` holds the databases that release abbd68b left while a plan awaited approval."""

import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.world import World


def test_a_plan_that_awaited_approval_under_the_release_can_be_approved(tmp_path):
    for dump in Path(__file__).with_name("pending").glob("*.sql"):
        with closing(sqlite3.connect(tmp_path / f"{dump.stem}.db")) as connection:
            connection.executescript(dump.read_text())
    world = World(tmp_path, planner={"mode": "advise"})
    world.run(1)
    (plan,) = world.chosen
    assert world.controller.status().planner == f"plan {plan.id} awaits approval"
    assert world.knobs.of("default").chunk > 512

    assert world.controller.approve(plan).outcome == "probation"
    world.run(1)
    (chunk,) = (change.after for change in plan.changes if change.knob == "classes.default.chunk")
    assert world.knobs.of("default").chunk == chunk < 512
