from contextlib import closing

import pytest

from planner.loop.graph import AdviceError
from setpoint.advisor import Endpoint
from setpoint.bench.faults.llm import FailingModel


@pytest.mark.parametrize(
    ("manner", "timeout_s", "cause"),
    [("silent", 1, "in time"), ("trickles", 1, "in time"), ("refuses", 60, "HTTP 503")],
)
def test_a_model_that_never_finishes_its_answer_is_given_up(manner, timeout_s, cause):
    with closing(FailingModel()) as model, pytest.raises(AdviceError, match=cause):
        model.manner = manner
        Endpoint(model.url, "any", None).ask([], {}, timeout_s)
