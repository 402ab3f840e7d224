"""What the control loop gives an operator to go by, and to turn down."""

import pytest

from planner.control.decisions import Refusal
from tests.support.drift import drifted
from tests.support.readings import gateway, judged


@pytest.mark.parametrize(
    ("slow", "left", "state"), [(0, 1, "met"), (2, 0.6, "met"), (5, 0, "met"), (10, -1, "violated")]
)
def test_the_error_budget_is_what_is_left_of_the_misses_that_a_percentile_allows(slow, left, state):
    status = judged("ttft p95 <= 1s", lambda second: gateway(second, [0.5] * (100 - slow) + [2] * slow))
    assert (status.error_budget, status.state) == (left, state)


def test_an_error_rate_has_a_budget_and_a_mean_or_an_idle_class_has_none():
    assert judged("error_rate <= 4%", lambda second: gateway(second, completed=99, failed=1)).error_budget == 0.75
    assert judged("ttft mean <= 1s", lambda second: gateway(second, [0.5])).error_budget is None
    assert judged("ttft p95 <= 1s", gateway).error_budget is None


def test_a_rejected_plan_is_never_applied_and_not_offered_again(tmp_path):
    world = drifted(tmp_path, planner={"mode": "advise"})
    (plan,), before = world.chosen, world.configuration
    assert world.controller.reject(plan).outcome == "rejected"
    with pytest.raises(Refusal, match="only a pending plan"):
        world.controller.approve(plan)
    world.run(90)
    assert world.configuration == before and world.chosen[0].applied_at is None
    assert all(later.changes != plan.changes for later in world.chosen[1:])
