"""Predicts how long the next step will take, with a margin taken from the errors on the latest steps."""

from collections import deque
from functools import cached_property

from engine.reports import StepSample
from engine.scheduler.step_time import StepTime

_UNPROFILED = StepTime((0.001, 0, 0.0001, 0, 0, 0, 0, 0))
_STEPS_KEPT = 64
_COVERED = 0.97  # the share of steps that the margin covers
_FIRST_MARGIN = 1.3  # until enough steps have been seen
_FEWEST_STEPS = 8
_LARGEST_MARGIN = 1.6  # a rare stall is missed whatever the size of the step, so it must not shrink all of them


class StepPredictor:
    def __init__(self, model: StepTime = _UNPROFILED) -> None:
        self.model = model
        self._errors: deque[float] = deque(maxlen=_STEPS_KEPT)  # measured time over the model's

    def learn(self, step: StepSample) -> None:
        self._errors.append(step.seconds / self.model.seconds(step.sequences, step.tokens, step.attended))
        self.__dict__.pop("_factors", None)

    @property
    def slowdown(self) -> float:
        """The model's time, times this, is what a step usually takes now."""
        return self._factors[0]

    @property
    def safe_slowdown(self) -> float:
        """The model's time, times this, is what few steps exceed."""
        return self._factors[1]

    @property
    def least_step_s(self) -> float:
        return self.slowdown * self.model.seconds(1, 1, 1)

    def prefill_s(self, tokens: int, cached: int = 0) -> float:
        return self.slowdown * self.model.prefill_s(tokens, cached)

    @cached_property
    def _factors(self) -> tuple[float, float]:
        errors = sorted(self._errors) or [1.0]
        median = errors[(len(errors) - 1) // 2]
        if len(errors) < _FEWEST_STEPS:
            return median, median * _FIRST_MARGIN
        return median, min(errors[int(_COVERED * (len(errors) - 1))], median * _LARGEST_MARGIN)
