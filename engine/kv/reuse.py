"""The working set, online: for each prompt, the least LRU cache in which each of its blocks would have hit.

Memory is bounded by sampling. The first of several stacks follows every block, and each further one a sixteenth as
many, so it reaches sixteen times as deep. Depths within the first are exact.
"""

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence

from engine.knobs import BLOCK_TOKENS
from engine.reports import Reuse

STACK_KEYS = 8192
_STACKS = 4
_THINNING = 16
_SIZE_BITS = 4  # sizes are rounded up to so many leading bits


class _Stack:
    def __init__(self, most: int) -> None:
        self.last: OrderedDict[bytes, tuple[int, str]] = OrderedDict()  # each key's tick and class
        self._most = most
        self._clock = 0
        self._ticks: list[int] = []
        self._own: defaultdict[str, list[int]] = defaultdict(list)

    def depths(self, key: bytes, traffic_class: str) -> tuple[int, int]:
        """The key's LRU stack depth among all keys, and among those of the class."""
        tick, own = self.last[key][0], self._own[traffic_class]
        return len(self._ticks) - bisect_left(self._ticks, tick), len(own) - bisect_left(own, tick)

    def touch(self, key: bytes, traffic_class: str) -> None:
        if key in self.last:
            self._forget(*self.last.pop(key))
        elif len(self.last) >= self._most:
            self._forget(*self.last.popitem(last=False)[1])
        self._clock += 1
        self.last[key] = self._clock, traffic_class
        self._ticks.append(self._clock)
        self._own[traffic_class].append(self._clock)

    def _forget(self, tick: int, traffic_class: str) -> None:
        for ticks in (self._ticks, self._own[traffic_class]):
            del ticks[bisect_left(ticks, tick)]


class ReuseEstimator:
    """Keys must be hashes of whole prefixes: then a block is never deeper than the one after it."""

    def __init__(self, stack_keys: int = STACK_KEYS) -> None:
        self._stack_keys = stack_keys
        self._stacks = [_Stack(stack_keys) for _ in range(_STACKS)]
        self._found: defaultdict[str, Reuse] = defaultdict(Reuse)

    def look_up(self, keys: Sequence[bytes], tokens: int, traffic_class: str, held: int = 0, cached: int = 0) -> None:
        """A prompt of so many tokens begins, while other requests hold `held` blocks."""
        reuse = self._found[traffic_class]
        reuse.prompts += 1
        reuse.tokens += tokens
        reuse.cached += cached
        for key in keys:
            for weight, stack in self._sampling(key):
                if key in stack.last:
                    shared, own = (depth * weight for depth in stack.depths(key, traffic_class))
                    shared = max(shared, self._stack_keys * (weight // _THINNING) + 1)  # the stack before lacked it
                    for sizes, depth in ((reuse.shared, shared), (reuse.own, own)):
                        size = _rounded_up(max(depth, 1) + held)
                        sizes[size] = sizes.get(size, 0) + weight * BLOCK_TOKENS
                    break

    def touch(self, keys: Sequence[bytes], traffic_class: str) -> None:
        """A request has ended, and left these blocks."""
        for key in reversed(keys):
            for _, stack in self._sampling(key):
                stack.touch(key, traffic_class)

    def take(self) -> dict[str, Reuse]:
        """By class, since the last call."""
        found, self._found = self._found, defaultdict(Reuse)
        return found

    def _sampling(self, key: bytes) -> Iterator[tuple[int, _Stack]]:
        """The stacks that follow this key, each with the number of blocks that it stands for there."""
        lot, weight = int.from_bytes(key[:2]), 1
        for stack in self._stacks:
            if lot % weight:
                return
            yield weight, stack
            weight *= _THINNING


def _rounded_up(size: int) -> int:
    step = 1 << max(size.bit_length() - _SIZE_BITS, 0)
    return -(-size // step) * step
