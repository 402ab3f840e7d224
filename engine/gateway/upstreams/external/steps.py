"""A server's steps, inferred from outside: tokens that arrive together, one for each sequence, were made together."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable

from engine.reports import StepSample

MOST_STEPS = 512
_TOGETHER_S = 0.005


class StepEstimator:
    """A prompt that took several steps is counted in the last of them, so only sums are to be trusted."""

    def __init__(self) -> None:
        self._steps: deque[StepSample] = deque(maxlen=MOST_STEPS)
        self._busy_s: defaultdict[str, float] = defaultdict(float)
        self._open_calls = 0
        self._from = self._last = 0.0
        self._sequences: set[Hashable] = set()
        self._tokens: Counter[str] = Counter()
        self._attended = 0

    def called(self, now: float) -> None:
        if not self._open_calls:
            self._from = now
        self._open_calls += 1

    def returned(self) -> None:
        self._open_calls -= 1
        if not self._open_calls:
            self._close()

    def token(self, sequence: Hashable, traffic_class: str, computed: int, before: int, now: float) -> None:
        """It took `computed` tokens, after `before` others."""
        if sequence in self._sequences or now - self._last > _TOGETHER_S:
            self._close()
        self._sequences.add(sequence)
        self._tokens[traffic_class] += computed
        self._attended += computed * (2 * before + computed + 1) // 2
        self._last = now

    def take(self) -> tuple[list[StepSample], dict[str, float]]:
        """The steps since the last call, and each class's share of their time."""
        steps, busy_s = list(self._steps), dict(self._busy_s)
        self._steps.clear()
        self._busy_s.clear()
        return steps, busy_s

    def _close(self) -> None:
        if tokens := self._tokens.total():
            seconds = max(self._last - self._from, 1e-5)
            self._steps.append(StepSample(len(self._sequences), tokens, self._attended, seconds))
            for name, own in self._tokens.items():
                self._busy_s[name] += seconds * own / tokens
            self._from = self._last
        self._sequences.clear()
        self._tokens.clear()
        self._attended = 0
