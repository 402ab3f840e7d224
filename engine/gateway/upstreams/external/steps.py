"""A server's steps, inferred from outside: tokens that arrive together, one for each sequence, were made together."""

from collections import deque
from collections.abc import Hashable

from engine.reports import StepSample
from engine.span import attended_pairs

MOST_STEPS = 512
_TOGETHER_S = 0.005


class StepEstimator:
    """A prompt that took several steps is counted in the last of them, so only sums are to be trusted."""

    def __init__(self) -> None:
        self._steps: deque[StepSample] = deque(maxlen=MOST_STEPS)
        self._open_calls = 0
        self._from = self._last = 0.0
        self._sequences: set[Hashable] = set()
        self._tokens = self._attended = 0

    def called(self, now: float) -> None:
        if not self._open_calls:
            self._from = now
        self._open_calls += 1

    def returned(self) -> None:
        self._open_calls -= 1
        if not self._open_calls:
            self._close()

    def token(self, sequence: Hashable, computed: int, before: int, now: float) -> None:
        """It took `computed` tokens, after `before` others."""
        if sequence in self._sequences or now - self._last > _TOGETHER_S:
            self._close()
        self._sequences.add(sequence)
        self._tokens += computed
        self._attended += attended_pairs(computed, before)
        self._last = now

    def take(self) -> list[StepSample]:
        """The steps since the last call."""
        steps = list(self._steps)
        self._steps.clear()
        return steps

    def _close(self) -> None:
        if self._tokens:
            seconds = max(self._last - self._from, 1e-5)
            self._steps.append(StepSample(len(self._sequences), self._tokens, self._attended, seconds))
            self._from = self._last
        self._sequences.clear()
        self._tokens = self._attended = 0
