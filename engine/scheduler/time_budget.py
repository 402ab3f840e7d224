"""How much work fits into one step before some request would miss its deadline."""

import math
from bisect import bisect_right

from engine.scheduler.deadlines import Deadlines
from engine.span import attended_pairs

_EFFICIENT_STEP = 8  # times the least step; a step this long loses little to its fixed cost


class TimeBudget:
    """Lives for one step. A limit binds work of its own priority and of lower ones."""

    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._model = deadlines.predictor.model
        self._limits_s: dict[int, float] = {}  # by priority
        self._sequences = self._tokens = self._attended = 0

    @property
    def efficient_s(self) -> float:
        return _EFFICIENT_STEP * self._deadlines.predictor.least_step_s

    @property
    def expected_s(self) -> float:
        """Of the step so far, with no margin."""
        return self._deadlines.predictor.slowdown * self._model.seconds(self._sequences, self._tokens, self._attended)

    def limit(self, priority: int, seconds: float) -> None:
        self._limits_s[priority] = min(seconds, self._limits_s.get(priority, math.inf))

    def longest_s(self, priority: int, has_time: bool, but: str | None = None) -> float:
        """Of a step with work of this priority. Work that has time also respects lower classes, where that is cheap."""
        own_s = self._least_limit_s(priority, but)
        if not has_time or (lower_s := self._least_limit_s(0, but)) >= own_s:
            return own_s
        return min(own_s, max(lower_s, self.efficient_s))

    def add(self, tokens: int, cached: int) -> None:
        self._sequences += 1
        self._tokens += tokens
        self._attended += attended_pairs(tokens, cached)

    def fitting(self, most: int, cached: int, longest_s: float) -> int:
        """How many tokens of one more sequence keep the step within `longest_s`."""
        if longest_s == math.inf or self._seconds(most, cached) <= longest_s:
            return most
        return bisect_right(range(1, most), longest_s, key=lambda tokens: self._seconds(tokens, cached))

    def _least_limit_s(self, priority: int, but: str | None) -> float:
        limits_s = (seconds for own, seconds in self._limits_s.items() if own >= priority)
        return min((self._deadlines.arrival_limit_s(priority, but), *limits_s))

    def _seconds(self, tokens: int, cached: int) -> float:
        size = self._sequences + bool(tokens), self._tokens + tokens, self._attended + attended_pairs(tokens, cached)
        return self._deadlines.predictor.safe_slowdown * self._model.seconds(*size)
