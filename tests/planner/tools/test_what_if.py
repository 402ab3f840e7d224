"""Predictions against queueing that can be worked out by hand."""

import pytest

from intent.errors import InputError
from tests.support.questions import ask, frozen_world
from tests.support.server import document
from tests.support.world import step_s

RAG = {"rag": {"requests_per_s": 0.05, "shapes": [{"prompt_tokens": 400, "output_tokens": 2}]}}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    world = frozen_world(tmp_path_factory.mktemp("world"))
    world.run(30)
    return world


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr("planner.tools.what_if.REQUESTS_A_RUN", 120)


def objective(found, name="chat"):
    return next(each for each in found.intents if each.name == name).objectives[0]


def test_with_no_change_it_predicts_the_present(world):
    found = ask(world, "simulate")
    ttft = objective(found)
    assert ttft.low < step_s("fp32", 1, 60) < ttft.high <= 2 * ttft.low
    assert (ttft.state, ttft.certain, found.workers, found.workers_needed) == ("met", True, 1, 1)


def test_a_load_beyond_one_worker_is_violated_until_it_has_the_workers_needed(world):
    """24 prompts a second of 0.1 s each are the work of 2.4 workers, and their answers take some more."""
    found = ask(world, "simulate", load={"chat": 12})
    assert objective(found).state == "violated" and "would keep growing" in found.notes[0]
    assert found.workers_needed in (3, 4)
    assert objective(ask(world, "simulate", load={"chat": 12}, workers=found.workers_needed)).state == "met"


def test_a_class_with_no_traffic_is_predicted_from_its_shape_and_nothing_is_stored(world):
    rag = document("rag", "{objectives: [ttft p50 <= 300ms]}")
    assert objective(ask(world, "simulate", intents=rag), "rag").state == "unknown"
    found = ask(world, "simulate", intents=rag, traffic=RAG, load={"chat": 0})
    assert objective(found, "rag").low < step_s("fp32", 1, 400) < objective(found, "rag").high
    assert found.workers_needed is None and "Even 64 workers" in found.notes[-1]
    assert "rag" not in world.controller.desired.stored


def test_a_search_that_is_out_of_time_says_so(world, monkeypatch):
    monkeypatch.setattr("planner.tools.what_if.BUDGET_S", 0)
    found = ask(world, "simulate", load={"chat": 12})
    assert found.workers_needed is None and "more than 1" in found.notes[-1] and objective(found).predicted


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"load": {"batch": 2}}, "no traffic lately"),
        ({"traffic": RAG}, "has no intent"),
        (
            {"traffic": {"chat": {"requests_per_s": 500, "shapes": [{"prompt_tokens": 8000, "output_tokens": 1}]}}},
            "tokens a",
        ),
        ({"model": "other"}, "no model"),
        ({"traffic": {"chat": RAG["rag"] | {"shapes": [{"prompt_tokens": 9000, "output_tokens": 1}]}}}, "at most 8192"),
        ({"traffic": {"chat": RAG["rag"] | {"requests_per_s": 900}}, "load": {"chat": 2}}, "at most 1000"),
    ],
)
def test_what_the_twin_cannot_answer_is_refused(world, arguments, message):
    with pytest.raises(InputError, match=message):
        ask(world, "simulate", **arguments)
