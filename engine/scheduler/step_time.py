"""How long a step takes: fitted to a worker's profile, and scaled by what its live steps took."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from engine.reports import StepSample
from engine.span import attended_pairs

_MIN_LIVE_STEPS = 5
_KNEES = (4, 16, 64, 256)  # a step is bound by memory up to some size, and by arithmetic beyond it


def _features(sequences: int, tokens: int, attended: int) -> tuple[int, ...]:
    return (1, sequences, tokens, attended, *(max(tokens - knee, 0) for knee in _KNEES))


@dataclass(frozen=True)
class StepTime:
    weights: tuple[float, ...]
    scale: float = 1.0

    def seconds(self, sequences: int, tokens: int, attended: int) -> float:
        """The weights times `_features`, written out: the twin asks at every step."""
        weights = self.weights
        total = weights[0] + weights[1] * sequences + weights[2] * tokens + weights[3] * attended
        if tokens > _KNEES[0]:
            for knee, weight in zip(_KNEES, weights[4:], strict=True):
                total += weight * (tokens - knee) if tokens > knee else 0
        return self.scale * total

    def prefill_s(self, tokens: int, cached: int = 0) -> float:
        """One prompt, alone, in one step."""
        return self.seconds(1, tokens, attended_pairs(tokens, cached))

    @property
    def doubles_at(self) -> float:
        """The position at which attention costs as much as the rest of a token."""
        return self.seconds(1, _KNEES[-1], 0) / _KNEES[-1] / max(self.scale * self.weights[3], 1e-15)

    def slowdown(self, live: Sequence[StepSample]) -> float:
        """Live time over predicted time: what busy neighbours and the profile's own noise add up to."""
        if len(live) < _MIN_LIVE_STEPS:
            return 1.0
        return sum(step.seconds for step in live) / sum(self.seconds(*step[:3]) for step in live)

    def scaled(self, scale: float) -> "StepTime":
        return replace(self, scale=scale)


@lru_cache(maxsize=256)
def fit(steps: tuple[StepSample, ...]) -> StepTime:
    """Least relative error, with no negative weight, so that a larger step is never predicted to be faster."""
    rows = np.array([np.divide(_features(*step[:3]), step.seconds) for step in steps])
    used = [column for column in range(rows.shape[1]) if rows[:, column].any()]
    while True:
        norms = np.linalg.norm(rows[:, used], axis=0)
        solution = np.linalg.lstsq(rows[:, used] / norms, np.ones(len(steps)), rcond=None)[0]
        if solution.min() >= 0:
            weights = np.zeros(rows.shape[1])
            weights[used] = solution / norms
            return StepTime(tuple(weights.tolist()))
        del used[int(solution.argmin())]
