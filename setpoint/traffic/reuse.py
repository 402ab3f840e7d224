"""The hit rate of an LRU prefix cache at every capacity, exactly, for a trace that need not fit in memory.

A block hits in a cache of C blocks if its depth in the LRU stack, and that of every block before it in its prompt,
is at most C. Every use of a block takes the next tick, and a request uses its tail first, so that its head is evicted
last. A block's depth is then the number of ticks since its last use that no later use has superseded.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from setpoint.traffic.external_sort import Array, ExternalSorter, FileArray, records
from setpoint.traffic.traces import StoredRequests, TraceRequest

GROUP_TICKS = 2**19  # worked on at a time
_USE = np.dtype([("block", "u8"), ("tick", "u4"), ("time_s", "f8")])
_REUSE = np.dtype([("tick", "u4"), ("last_tick", "u4"), ("pause_s", "f8")])
_NEVER = 2**31  # the depth of a block that was not seen before


@dataclass(frozen=True)
class HitCurve:
    depths: FileArray  # sorted: for each use that can hit, the least capacity at which it does
    uses: int
    distinct_blocks: int

    @property
    def best(self) -> float:
        """The hit rate of a cache that never evicts."""
        return self._rate(len(self.depths))

    def hit_rate(self, blocks: int) -> float:
        return self._rate(bisect_right(self.depths, blocks))

    def working_set(self, hit_rate: float) -> int | None:
        """The least capacity that reaches `hit_rate`, or None if none does."""
        if hit_rate > self.best:
            return None
        hits = bisect_left(range(len(self.depths) + 1), hit_rate, key=self._rate)
        return int(self.depths[hits - 1]) if hits else 0

    def _rate(self, hits: int) -> float:
        return hits / max(self.uses, 1)


class ReuseProfile(NamedTuple):
    curve: HitCurve
    pauses_s: FileArray  # sorted: for each request with half of its blocks seen before, the time since they were


class _Group(NamedTuple):
    """Requests that follow each other, and the ticks from `start` on that they take."""

    start: int
    rows: Array
    starts: Array  # of each request's ticks, from the group's start
    request: Array  # for each tick, its place in `rows`


def hit_curve(prompts: Sequence[Sequence[int]]) -> HitCurve:
    """`prompts` holds each request's block ids, in the order of arrival."""
    return reuse_of(StoredRequests.of([TraceRequest(0, 0, 0, tuple(prompt)) for prompt in prompts])).curve


def reuse_of(requests: StoredRequests) -> ReuseProfile:
    reuses, uses = _reuses(requests), len(requests.block_ids)
    depths, pauses, superseded = ExternalSorter(np.uint32), ExternalSorter(np.float64), _Ticks(uses)
    taken = 0
    for group in _groups(requests):
        own = reuses.read(taken, taken + len(group.request))
        own = own[: np.searchsorted(own["tick"], group.start + len(group.request))]
        taken += len(own)
        last, pause_s = np.full(len(group.request), -1), np.zeros(len(group.request))
        places = own["tick"] - group.start
        last[places], pause_s[places] = own["last_tick"], own["pause_s"]
        seen, pause_s = _before_its_request(group, last, pause_s)
        depths.add(_leading(group, _depths(group, last, seen, superseded)))
        superseded.add(own["last_tick"])
        # A block's id stands for all the text before it too, so the middle block tells of the whole first half.
        middles = group.starts + (group.rows["blocks"] - 1) // 2
        pauses.add(pause_s[middles][seen[middles] >= 0])
    return ReuseProfile(HitCurve(depths.column(), uses, uses - len(reuses)), pauses.column())


def _groups(requests: StoredRequests) -> Iterator[_Group]:
    start = 0
    for part in requests.rows.parts():
        part = part[part["blocks"] > 0]
        cuts = np.flatnonzero(np.diff(np.cumsum(part["blocks"]) // GROUP_TICKS)) + 1
        for rows in filter(len, np.split(part, cuts)):
            counts = rows["blocks"].astype(np.int64)
            yield _Group(start, rows, np.cumsum(counts) - counts, np.repeat(np.arange(len(rows)), counts))
            start += int(counts.sum())


def _reuses(requests: StoredRequests) -> FileArray:
    """By tick, each use of a block that was used before. Sorting all uses by block puts it next to that last use."""
    by_block, by_tick = ExternalSorter(_USE, "block"), ExternalSorter(_REUSE, "tick")
    for group in _groups(requests):
        ticks = group.start + np.arange(len(group.request))
        by_block.add(records(_USE, _blocks(requests.block_ids, group), ticks, group.rows["time_s"][group.request]))
    latest = np.empty(0, _USE)
    for part in by_block.parts():
        uses = np.concatenate([latest, part])
        again = np.flatnonzero(uses["block"][1:] == uses["block"][:-1])
        ticks, times_s = uses["tick"], uses["time_s"]
        by_tick.add(records(_REUSE, ticks[again + 1], ticks[again], times_s[again + 1] - times_s[again]))
        latest = uses[-1:].copy()
    del by_block  # its file is the largest
    return by_tick.column()


def _blocks(block_ids: FileArray, group: _Group) -> Array:
    """The block of each tick. Requests that follow each other in the file too are read at once."""
    firsts, counts = group.rows["first_block"].astype(np.int64), group.rows["blocks"].astype(np.int64)
    ends = firsts + counts
    jumps = firsts[1:] != ends[:-1]
    spans = zip(firsts[np.r_[True, jumps]].tolist(), ends[np.r_[jumps, True]].tolist(), strict=True)
    head_first = np.concatenate([block_ids.read(first, end) for first, end in spans])
    mirrored: Array = (2 * group.starts + counts - 1)[group.request] - np.arange(len(head_first))
    return head_first.take(mirrored)


def _before_its_request(group: _Group, last: Array, pause_s: Array) -> tuple[Array, Array]:
    """Where a prompt repeats a block, what counts for each repeat is the last use before that prompt."""
    last, pause_s = last.copy(), pause_s.copy()
    request_start = group.start + group.starts[group.request]
    while len(repeats := np.flatnonzero(last >= request_start)):
        earlier = last[repeats] - group.start
        last[repeats], pause_s[repeats] = last[earlier], pause_s[earlier]
    return last, pause_s


def _depths(group: _Group, last: Array, seen: Array, superseded: "_Ticks") -> Array:
    """For each tick, its block's depth as its request arrives. `last` and `seen` hold -1 for a new block.

    A prefix that comes back is a run of neighbouring ticks, so it is looked up once, and not once for each block.
    """
    goes_on = (np.diff(last) == 1) & (np.diff(seen) == 1) & (np.diff(group.request) == 0) & (seen[:-1] >= 0)
    firsts = np.flatnonzero(np.r_[True, ~goes_on])
    lengths = np.diff(np.r_[firsts, len(last)])
    reused = last[firsts] >= 0
    runs = firsts[reused]
    earlier_runs = np.searchsorted(runs, group.starts[group.request[runs]])
    ticks = np.maximum(seen[runs], 0)
    gone = np.zeros(len(firsts), np.int64)
    # No live tick lies inside a superseded run, so the whole run can be counted at one of its ticks.
    gone[reused] = superseded.after(ticks) + _weight_above(last[runs], lengths[reused], earlier_runs, ticks)
    since = group.start + group.starts[group.request] - seen
    return np.where(seen >= 0, since - np.repeat(gone, lengths), _NEVER)


def _weight_above(values: Array, weights: Array, ends: Array, bounds: Array) -> Array:
    """For each end and bound, the weight of those `values[:end]` that exceed the bound.

    A Fenwick tree, asked one level at a time for all of them: each set bit of `end` stands for one sorted stretch.
    """
    total, order = np.zeros(len(ends), np.int64), np.arange(len(values))
    for level in range(len(values).bit_length()):
        keys = (order >> level << 32) + values[order]
        resorted = np.argsort(keys, kind="stable")
        order, keys = order[resorted], keys[resorted]
        sums = np.r_[0, np.cumsum(weights[order])]
        asking = np.flatnonzero(ends >> level & 1)
        stretch = (ends[asking] >> level) - 1
        above = np.searchsorted(keys, (stretch << 32) + bounds[asking], "right")
        total[asking] += sums[(stretch + 1) << level] - sums[above]
    return total


def _leading(group: _Group, depths: Array) -> Array:
    """A block hits only if all before it in its prompt do, so it takes the greatest of their depths."""
    offsets = (len(group.rows) - group.request[::-1]) << 32  # keeps one request's depths from the next one's
    deepest: Array = np.maximum.accumulate(depths[::-1] + offsets) - offsets
    return deepest[deepest < _NEVER]


class _Ticks:
    """A set of ticks, with a bit for each."""

    def __init__(self, size: int) -> None:
        self._words = np.zeros(size // 64 + 1, np.uint64)

    def add(self, ticks: Array) -> None:
        np.bitwise_or.at(self._words, ticks >> 6, np.uint64(1) << (ticks & 63).astype(np.uint64))

    def after(self, ticks: Array) -> Array:
        """How many of the set are at or after each of these."""
        through = np.cumsum(np.bitwise_count(self._words), dtype=np.int32)
        in_word = np.bitwise_count(self._words[ticks >> 6] >> (ticks & 63).astype(np.uint64))
        return np.asarray(through[-1] - through[ticks >> 6] + in_word, np.int64)
