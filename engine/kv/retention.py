"""What a finished request's KV is worth, and for how long it is pinned. Both are learned from the traffic."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from engine.knobs import Eviction
from engine.kv.prefill_cost import PrefillCost

MAX_CONVERSATIONS = 16384
_PAUSES_KEPT = 256
_HALVED_AT = 4096  # requests, so that old traffic fades


class RetentionHint(NamedTuple):
    worth: float = 1.0
    pinned_s: float = 0.0


class _ReturnStats:
    """How often requests of one kind were followed by a next turn, and after what pauses."""

    def __init__(self) -> None:
        self.left = self.back = 0.0
        self.pauses_s: deque[float] = deque(maxlen=_PAUSES_KEPT)

    @property
    def chance(self) -> float:
        return min((self.back + 1) / (self.left + 2), 1.0)

    def pin_s(self, saved_s: float) -> float:
        """The time that maximizes P(back within it) x `saved_s`, less itself. It is 0 or an observed pause."""
        each = self.chance * saved_s / max(len(self.pauses_s), 1)
        gains = ((count * each - pause, pause) for count, pause in enumerate(sorted(self.pauses_s), 1))
        return max([(0.0, 0.0), *gains])[1]


class Retention:
    """Keeps statistics for each class, apart for first and later turns of a conversation."""

    def __init__(self, cost: PrefillCost, eviction: Eviction = "lru", pinning: bool = False) -> None:
        self.cost, self.eviction, self.pinning = cost, eviction, pinning
        self._returns: defaultdict[tuple[str, bool], _ReturnStats] = defaultdict(_ReturnStats)
        self._awaited: OrderedDict[bytes, tuple[_ReturnStats, float]] = OrderedDict()

    def arrive(self, keys: Sequence[bytes], now: float) -> bool:
        """Whether the prompt with these keys continues one that has finished."""
        mark = next((key for key in reversed(keys) if key in self._awaited), None)
        if mark is None:
            return False
        returns, left_at = self._awaited.pop(mark)
        returns.back += 1
        returns.pauses_s.append(now - left_at)
        return True

    def leave(
        self, keys: Sequence[bytes], tokens: int, traffic_class: str, continued: bool, now: float
    ) -> RetentionHint:
        """`keys` are those of its prompt, and `tokens` all that it leaves in the cache."""
        if not keys:
            return RetentionHint()
        returns = self._returns[traffic_class, continued]
        if returns.left >= _HALVED_AT:
            returns.left, returns.back = returns.left / 2, returns.back / 2
        returns.left += 1
        # A next turn may rewrite the end of this one, so it is known by a block well before the end.
        self._awaited[keys[len(keys) * 3 // 4]] = returns, now
        if len(self._awaited) > MAX_CONVERSATIONS:
            self._awaited.popitem(last=False)
        worth = returns.chance * self.worth(tokens) if self.eviction == "cost" else 1.0
        return RetentionHint(worth, returns.pin_s(self.cost.seconds(0, tokens)) if self.pinning else 0.0)

    def worth(self, tokens: int) -> float:
        """The value of caching a prefix that is sure to be reused: the mean cost of prefilling one of its tokens."""
        return self.cost.work(0, tokens) / tokens if tokens and self.eviction == "cost" else 1.0
