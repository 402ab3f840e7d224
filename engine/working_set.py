"""The hit rate of an LRU prefix cache at every capacity, from one pass over the requests.

A block hits in a cache of C blocks if its depth in the LRU stack, and that of every block before it in its prompt,
is at most C. A request touches its tail first, so that its head is evicted last.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class HitCurve:
    rates: NDArray[np.float64]  # by capacity, from 0 to the number of distinct blocks

    @property
    def distinct_blocks(self) -> int:
        return len(self.rates) - 1

    @property
    def best(self) -> float:
        """The hit rate of a cache that never evicts."""
        return float(self.rates[-1])

    def hit_rate(self, blocks: int) -> float:
        return float(self.rates[min(blocks, self.distinct_blocks)])

    def working_set(self, hit_rate: float) -> int | None:
        """The least capacity that reaches `hit_rate`, or None if none does."""
        return int(np.searchsorted(self.rates, hit_rate)) if hit_rate <= self.best else None


def hit_curve(prompts: Sequence[Sequence[int]]) -> HitCurve:
    """`prompts` holds each request's block ids, in the order of arrival."""
    uses = sum(map(len, prompts))
    stack = _Stack(uses)
    hits = np.zeros(len({block for prompt in prompts for block in prompt}) + 1, dtype=np.int64)
    for prompt in prompts:
        deepest = 0
        for first, length in stack.leading_depths(prompt):
            if first < deepest:
                # Two runs never interleave, unless the prompt repeats a block.
                shallower = min(length, deepest - first)
                hits[deepest] += shallower
                first, length = deepest, length - shallower
            hits[first : first + length] += 1
            deepest = max(deepest, first + length - 1)
        stack.touch(prompt)
    return HitCurve(np.cumsum(hits) / max(uses, 1))


class _Stack:
    """Every use of a block takes the next tick. A block's depth is the number of later ticks not yet superseded.

    A prefix that comes back is a run of neighbouring ticks, so the tree is visited once a run, not once a block.
    """

    def __init__(self, uses: int) -> None:
        self._clock = 0
        self._ticks: dict[int, int] = {}
        self._superseded = _Fenwick(uses)

    def leading_depths(self, prompt: Sequence[int]) -> Iterator[tuple[int, int]]:
        """(Depth of the first block, length) of each run, up to the first block that was never seen."""
        ticks = [self._ticks.get(block, 0) for block in prompt]
        for tick, length in _runs(ticks[: ticks.index(0)] if 0 in ticks else ticks):
            yield self._clock - tick + 1 - self._superseded.after(tick), length

    def touch(self, prompt: Sequence[int]) -> None:
        blocks = dict.fromkeys(prompt)
        # No live tick lies inside a superseded run, so the whole run can be counted at one of its ticks.
        for tick, length in _runs([self._ticks[block] for block in blocks if block in self._ticks]):
            self._superseded.add(tick, length)
        self._ticks.update(zip(blocks, range(self._clock + len(blocks), self._clock, -1), strict=True))
        self._clock += len(blocks)


def _runs(ticks: list[int]) -> Iterator[tuple[int, int]]:
    """(First tick, length) of each stretch that counts down by one."""
    start = 0
    for index in range(1, len(ticks) + 1):
        if index == len(ticks) or ticks[index] != ticks[index - 1] - 1:
            yield ticks[start], index - start
            start = index


class _Fenwick:
    """Counts at positions 1 to `size`."""

    def __init__(self, size: int) -> None:
        self._tree = [0] * (size + 1)
        self._total = 0

    def add(self, position: int, amount: int) -> None:
        self._total += amount
        while position < len(self._tree):
            self._tree[position] += amount
            position += position & -position

    def after(self, position: int) -> int:
        count = self._total
        while position:
            count -= self._tree[position]
            position &= position - 1
        return count
