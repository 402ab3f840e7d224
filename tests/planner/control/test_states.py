"""Jobs that are still running while the controller ticks."""

from concurrent.futures import CancelledError, Future

import pytest

from tests.support.drift import BUDGET, LONG_CHAT
from tests.support.flood import chat
from tests.support.world import World, intent


@pytest.fixture
def jobs(monkeypatch):
    """Each job's work and its future. A job runs only when the test runs it."""
    started = []

    def spawn(work):
        started.append((work, Future()))
        return started[-1][1]

    monkeypatch.setattr("tests.support.world.at_once", spawn)
    return started


def planning(tmp_path, jobs, *intents, **loads):
    world = World(tmp_path)
    world.controller.amend(intents)
    vars(world).update(loads)
    for _ in range(90):
        world.run(1)
        if jobs:
            break
    assert world.controller.status().planner == "planning"
    return world


def test_intents_are_judged_while_a_job_runs_and_no_second_job_starts(tmp_path, jobs):
    world = planning(tmp_path, jobs, chat(), BUDGET, periodic={"chat": LONG_CHAT})
    world.run(15)
    ((work, future),) = jobs
    assert (world.status("chat").state, world.chosen) == ("violated", [])
    future.set_result(work())
    world.controller.collect()
    assert world.controller.status().planner == f"plan {world.chosen[0].id} is on probation"


def test_new_intents_cancel_the_job_that_was_started_for_the_old_ones(tmp_path, jobs):
    world = planning(tmp_path, jobs, chat(), BUDGET, periodic={"chat": LONG_CHAT})
    world.controller.amend([chat("5s")])
    assert world.controller.status().planner == "watching"
    with pytest.raises(CancelledError):
        jobs[0][0]()


def test_a_rules_plan_that_ends_after_a_freeze_is_not_applied(tmp_path, jobs):
    world = planning(tmp_path, jobs, intent("batch", priority="low"), periodic={"batch": (0.3, 400, 4)})
    ((work, future),) = jobs
    proposal = work()
    assert [change.knob for change in proposal.plan.changes] == ["classes.batch.max_in_flight"]
    world.controller.set_frozen(True)
    future.set_result(proposal)
    world.run(1)
    assert world.chosen == []


def test_a_job_that_fails_ends_no_assurance(tmp_path, jobs):
    world = planning(tmp_path, jobs, chat(), BUDGET, periodic={"chat": LONG_CHAT})
    jobs[0][1].set_exception(RuntimeError("a fault"))
    world.controller.collect()
    assert world.controller.status().planner == "watching"
    assert "planning failed" in world.store.events(0, 1000)[-1].message
