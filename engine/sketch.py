"""A mergeable histogram of durations, exact to about 1% at any threshold."""

import math
from collections.abc import Mapping

_GROWTH = 1.02
_LOG_GROWTH = math.log(_GROWTH)
_SHORTEST_S = 1e-6


class Sketch:
    """Bucket i counts the values in (1.02^(i-1), 1.02^i]. Infinite values stand for answers that never came."""

    def __init__(self) -> None:
        self.buckets: dict[int, int] = {}
        self.lost = 0

    def add(self, seconds: float, times: int = 1) -> None:
        if seconds == math.inf:
            self.lost += times
        elif times:
            bucket = math.ceil(math.log(max(seconds, _SHORTEST_S)) / _LOG_GROWTH)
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
        above = sum(times for bucket, times in self.buckets.items() if _middle(bucket) > seconds)
        return (above + self.lost) / self.count

    def mean(self) -> float:
        """The sketch must not be empty."""
        if self.lost:
            return math.inf
        return sum(_middle(bucket) * times for bucket, times in self.buckets.items()) / self.count


def _middle(bucket: int) -> float:
    return 2 * _GROWTH**bucket / (1 + _GROWTH)
