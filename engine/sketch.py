"""A mergeable histogram of durations, exact to 1% at any threshold: DDSketch's buckets, read by nearest rank."""

import math
from collections.abc import Mapping
from functools import cache

from ddsketch import LogarithmicMapping

_BUCKETS = LogarithmicMapping(relative_accuracy=1 / 101)  # the stored record counts in these, so they cannot change
_SHORTEST_S = 1e-6
_middle = cache(_BUCKETS.value)


class Sketch:
    """Bucket i counts the values in (1.02^(i-1), 1.02^i]. Infinite values stand for answers that never came."""

    def __init__(self, buckets: Mapping[int, int] | None = None) -> None:
        self.buckets = dict(buckets or {})
        self.lost = 0

    def add(self, seconds: float, times: int = 1) -> None:
        if seconds == math.inf:
            self.lost += times
        elif times:
            bucket = _BUCKETS.key(max(seconds, _SHORTEST_S))
            self.buckets[bucket] = self.buckets.get(bucket, 0) + times

    def merge(self, buckets: Mapping[int, int]) -> None:
        for bucket, times in buckets.items():
            self.buckets[bucket] = self.buckets.get(bucket, 0) + times

    @property
    def count(self) -> int:
        return sum(self.buckets.values()) + self.lost

    def percentile(self, percent: float) -> float:
        """By nearest rank. The sketch must not be empty."""
        rank = max(1, math.ceil(round(percent / 100 * self.count, 9)))
        for bucket in sorted(self.buckets):
            rank -= self.buckets[bucket]
            if rank <= 0:
                return _middle(bucket)
        return math.inf

    def share_above(self, seconds: float) -> float:
        """The sketch must not be empty."""
        first = first_bucket_above(seconds)
        return (sum(times for bucket, times in self.buckets.items() if bucket >= first) + self.lost) / self.count

    def mean(self) -> float:
        """The sketch must not be empty."""
        if self.lost:
            return math.inf
        return sum(_middle(bucket) * times for bucket, times in self.buckets.items()) / self.count


def first_bucket_above(seconds: float) -> int:
    bucket = _BUCKETS.key(max(seconds, _SHORTEST_S))
    return bucket + (_middle(bucket) <= seconds)
