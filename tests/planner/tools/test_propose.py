"""An agent's plan meets the same critic and probation as any other."""

import pytest

from planner.control.decisions import Refusal
from tests.support.questions import ask, frozen_world
from tests.support.world import intent

INTENTS = intent("chat", "ttft p95 <= 500ms", priority="high"), intent("batch", "request_rate <= 5/s")


def change(knob, to, target="worker/w0"):
    return [{"target": target, "knob": knob, "to": to}]


def started(folder, **cluster):
    world = frozen_world(folder, *INTENTS, pin={"speculation": 0}, **cluster)
    world.run(12)
    return world


@pytest.mark.parametrize(
    ("changes", "objection"),
    [
        (change("weights", "int4"), "loses 20% of quality"),
        (change("speculation", 2), "pinned"),
        (change("token_budget", 1), "out of bounds"),
        (change("token_budget", 512), "changes nothing"),
        (change("classes.batch.priority", 90), "stated priority"),
        (change("classes.chat.ttft_s", None), "follows from the intents"),
        (change("classes.batch.max_request_rate", None, "gateway"), "follows from the intents"),
        (change("classes.chat.max_request_rate", 0, "gateway"), "follows from the intents"),
        (change("role", "spare"), "only the planner"),
        (change("classes", None), "no such knob"),
        (change("chat.chunk", 8), "no such knob"),
        (change("token_budget", 64, "nowhere"), "no such knob"),
    ],
)
def test_what_is_stated_or_forbidden_is_refused(tmp_path, changes, objection):
    world = frozen_world(tmp_path, *INTENTS, pin={"speculation": 0})
    world.controller.set_frozen(False)
    assert objection in ask(world, "check", changes=changes).objection
    with pytest.raises(Refusal, match=objection):
        ask(world, "propose", changes=changes, rationale="Why not.")
    assert world.chosen == []


def test_a_change_that_the_twin_sees_break_an_objective_is_refused(tmp_path):
    checked = ask(started(tmp_path), "check", changes=change("classes.chat.chunk", 2))
    assert "would break chat ttft" in checked.objection
    assert checked.baseline["chat ttft p95"] < 0.5 < checked.predicted["chat ttft p95"]


def test_a_harmless_plan_is_confirmed_and_a_harmful_one_is_rolled_back(tmp_path):
    world = started(tmp_path)
    with pytest.raises(Refusal, match="frozen"):
        ask(world, "propose", changes=change("max_running", 16), rationale="Less memory.")
    world.controller.set_frozen(False)
    plan = ask(world, "propose", changes=change("max_running", 16), rationale="Less\x1b\nmemory.")
    assert (plan.proposed_by, plan.outcome, plan.rationale) == (
        "agent",
        "probation",
        "An agent proposed it: Less memory.",
    )
    with pytest.raises(Refusal, match="another plan"):
        ask(world, "propose", changes=change("max_running", 8), rationale="Still less.")
    world.run(12)
    world.slowdown = lambda knobs: 12 if knobs.max_running == 8 else 1
    ask(world, "propose", changes=change("max_running", 8), rationale="Still less.")
    world.run(20)
    outcomes = [each.outcome for each in ask(world, "plans").plans if each.proposed_by == "agent"]
    assert (outcomes, world.knobs.max_running) == (["confirmed", "rolled_back"], 16)


def test_in_advise_mode_it_waits_for_an_operator(tmp_path):
    world = started(tmp_path, planner={"mode": "advise"})
    world.controller.set_frozen(False)
    assert ask(world, "propose", changes=change("max_running", 16), rationale="Less memory.").outcome == "pending"
    assert world.knobs.max_running == 32


def test_the_knobs_and_metrics_are_those_in_force(tmp_path):
    world = started(tmp_path)
    listing = ask(world, "knobs")
    knobs = {(each.target, each.knob): (each.value, bool(each.fixed)) for each in listing.knobs}
    assert knobs["gateway", "classes.batch.max_request_rate"] == (5, True)
    assert knobs["worker/w0", "token_budget"] == (512, False) and listing.meanings["token_budget"]["minimum"] == 16
    (chat,) = ask(world, "metrics").classes
    assert (chat.requests_per_s, chat.prompt_tokens) == pytest.approx((2, 60), rel=0.1)
