"""Workers that are lost, and workers whose roles the planner may change.

A worker prefills about 600 tokens a second, so the loads below ask for a known number of workers.
"""

from setpoint.lab.simulation.cluster import LOADING_S
from tests.support.crew import Crew
from tests.support.world import intent

CHAT = intent("chat", "ttft p95 <= 1s", priority="high", window="20s")
FOR_ONE, FOR_TWO = (1, 200, 2), (4, 200, 2)


def crew_with(folder, roles, load, *intents, **cluster):
    crew = Crew(folder, roles, **cluster)
    crew.controller.amend(intents or [CHAT])
    crew.load = {"chat": load}
    crew.run(20)
    return crew


def test_a_lost_worker_is_named_and_the_plan_is_for_those_that_are_left(tmp_path):
    crew = crew_with(tmp_path, {"a": "both", "b": "both"}, (1, 20, 2))
    crew.kill("b")
    crew.load["chat"] = (5.3, 4, 70)  # more at once than a batch holds
    crew.run(70)
    plan = crew.chosen[0]
    assert {change.target for each in crew.chosen for change in each.changes} == {"worker/a"}
    assert (plan.outcome, crew.status("chat").state) == ("confirmed", "met")
    assert plan.diagnosis.startswith("worker/b is lost.")
    assert "worker/b is lost, and the planner does without it: its node is down" in crew.controller.status().notes


def test_what_needed_the_lost_worker_has_no_remedy_until_it_is_back(tmp_path):
    crew = crew_with(
        tmp_path, {"a": "both", "b": "both"}, FOR_TWO, intent("chat", "ttft p95 <= 1s", "error_rate <= 1%")
    )
    assert crew.status("chat").state == "met"
    crew.kill("b")
    crew.run(40)
    assert crew.status("chat").state == "violated"
    assert "no remedy found: worker/b is lost" in crew.status("chat").reason
    crew.down.clear()
    crew.load = {"chat": FOR_ONE}
    crew.run(160)
    assert (crew.status("chat").state, crew.controller.status().notes) == ("met", [])


def test_a_short_silence_changes_nothing(tmp_path):
    crew = crew_with(tmp_path, {"a": "both", "b": "spare"}, FOR_ONE, replicas={"both": {"max": 2}})
    away = crew.workers.pop("a")
    crew.run(5)
    crew.workers["a"] = away
    crew.load = {}
    crew.run(30)
    assert crew.chosen == []


def test_with_no_worker_left_nothing_is_achievable(tmp_path):
    crew = crew_with(tmp_path, {"a": "both"}, FOR_ONE)
    crew.kill("a")
    crew.run(30)
    (objective,) = crew.status("chat").objectives
    assert (objective.state, objective.achievable) == ("infeasible", None)
    assert objective.reason == "worker/a is lost; no worker is left to serve"


def test_a_spare_is_started_for_a_load_that_needs_it_and_stopped_after_it(tmp_path):
    crew = crew_with(tmp_path, {"a": "both", "b": "spare", "c": "spare"}, FOR_ONE, replicas={"both": {"max": 3}})
    assert (crew.roles, crew.controller.status().notes) == ({"a": "both"}, [])
    crew.load = {"chat": FOR_TWO}
    crew.run(LOADING_S)
    assert crew.controller.status().planner.endswith("to start")
    crew.run(100)
    assert [move[1:] for move in crew.moves] == [("spare", "both", "confirmed")]
    assert (len(crew.roles), crew.status("chat").state) == (2, "met")
    crew.restart()
    crew.run(130)
    assert len(crew.roles) == 2
    crew.load = {"chat": FOR_ONE}
    crew.run(140)
    assert [move[1:] for move in crew.moves[1:]] == [("both", "spare", "confirmed")]
    assert (len(crew.roles), crew.status("chat").state) == (1, "met")


def test_the_bounds_hold_against_any_load(tmp_path):
    roles = {"a": "both", "b": "spare"}
    crew = crew_with(tmp_path, roles, FOR_TWO, replicas={"both": {"max": 1}})
    crew.run(20)
    assert (crew.moves, crew.status("chat").state) == ([], "violated")
    assert "no remedy found" in crew.status("chat").reason


def test_a_decoder_becomes_a_prefiller_before_any_spare_is_started(tmp_path):
    roles = {"p": "prefill", "d0": "decode", "d1": "decode", "s": "spare"}
    crew = crew_with(tmp_path, roles, FOR_TWO, replicas={"prefill": {"max": 3}, "decode": {"max": 3}})
    crew.run(50)
    assert [move[1:] for move in crew.moves] == [("decode", "prefill", "confirmed")]
    assert sorted(crew.roles.values()) == ["decode", "prefill", "prefill"]
    assert crew.status("chat").state == "met"
    crew.controller.roll_back(next(plan for plan in crew.chosen if plan.changes[0].knob == "role"))
    assert sorted(crew.roles.values()) == ["decode", "decode", "prefill"]


def test_a_spare_stands_in_for_a_lost_worker_with_no_intent_at_all_and_leaves_on_its_return(tmp_path):
    roles = {"p": "prefill", "d": "decode", "near": "spare", "far": "spare"}
    crew = Crew(tmp_path, roles, replicas={"prefill": {"max": 1}, "decode": {"max": 1}})
    crew.kill("d")
    crew.down["far"] = "its node is down"
    crew.run(12)
    assert "role decode has 0 of the 1 workers that it must have" in crew.controller.status().notes
    crew.run(60)
    assert (crew.roles, crew.moves) == (
        {"p": "prefill", "near": "decode"},
        [("worker/near", "spare", "decode", "confirmed")],
    )
    crew.down.clear()
    crew.run(70)
    assert crew.roles == {"p": "prefill", "d": "decode"}


def test_a_spare_that_does_not_start_rolls_its_plan_back(tmp_path):
    crew = crew_with(tmp_path, {"a": "both", "b": "spare"}, FOR_ONE, replicas={"both": {"max": 2}})
    crew.load = {"chat": FOR_TWO}
    crew.run(LOADING_S)
    crew.down["b"] = "it ended: out of memory"
    crew.run(30)
    assert crew.moves == [("worker/b", "spare", "both", "rolled_back")]
    assert any(plan.verdict == "worker/b is lost: it ended: out of memory" for plan in crew.chosen)
    assert "no remedy found" in crew.status("chat").reason


def test_roles_that_new_bounds_no_longer_allow_are_given_up_at_a_restart(tmp_path):
    crew = crew_with(tmp_path, {"a": "both", "b": "both"}, FOR_ONE, replicas={"both": {"max": 2}})
    crew.run(130)
    assert len(crew.roles) == 1
    crew.store.close()
    assert Crew(tmp_path, {"a": "both", "b": "both"}).controller.running == {"a", "b"}
