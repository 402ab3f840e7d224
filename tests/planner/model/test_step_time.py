"""Fitting step times to a profile."""

import pytest

from engine.reports import StepSample
from engine.scheduler.step_time import fit
from tests.support.world import profile, step_s


def test_the_step_time_is_recovered_from_a_profile_and_corrected_from_live_steps():
    model = fit(tuple(profile("fp32").steps))
    assert model.seconds(7, 130, 9000) == pytest.approx(step_s("fp32", 7, 130), rel=0.01)
    assert model.slowdown([StepSample(2, 40, 800, 3 * step_s("fp32", 2, 40))] * 6) == pytest.approx(3, rel=0.01)


def test_a_noisy_profile_never_makes_a_larger_step_faster():
    steps = (
        StepSample(1, 1, 1, 0.05),
        StepSample(4, 4, 9, 0.02),
        StepSample(1, 16, 99, 0.03),
        StepSample(1, 64, 999, 0.1),
    )
    times = [fit(steps).prefill_s(tokens) for tokens in range(1, 600)]
    assert times == sorted(times)
