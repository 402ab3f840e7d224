"""The interrupt in which a plan waits for an operator."""

import sqlite3

import pytest

from planner.control.approval import Approvals
from tests.planner.test_loop import flooded


def checkpoints(folder):
    with sqlite3.connect(folder / "checkpoints.db") as database:
        return database.execute("SELECT checkpoint_id FROM checkpoints").fetchall()


def test_a_restart_resumes_the_same_interrupt_and_a_decision_leaves_no_checkpoint(tmp_path):
    world = flooded(tmp_path, seconds=15, planner={"mode": "advise"})
    waiting = checkpoints(tmp_path)
    world.restart()
    assert checkpoints(tmp_path) == waiting != []
    assert world.controller.approve(world.chosen[0]).outcome == "probation"
    assert checkpoints(tmp_path) == []


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_a_plan_outlasts_a_lost_or_damaged_checkpoint(tmp_path, content):
    (plan,) = flooded(tmp_path, seconds=15, planner={"mode": "advise"}).chosen
    (tmp_path / "other.db").write_bytes(content)
    assert Approvals(tmp_path / "other.db").answer(plan) == plan
