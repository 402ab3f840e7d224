"""The cached blocks of one tier, and the order in which they leave it."""

import math
from collections import Counter, OrderedDict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

_BANDS_PER_OCTAVE = 3


@dataclass
class CacheClock:
    """Age is counted in uses. Only pins need seconds, which whoever drives the scheduler keeps up to date."""

    uses: int = 0
    now: float = 0.0


class Use(NamedTuple):
    """The last use of some blocks. It goes with them from tier to tier."""

    number: int
    traffic_class: str
    worth: float = 1.0  # of keeping one of them
    pinned_until: float = 0.0


class _Segment:
    """The blocks that one request released: consecutive blocks of one prefix, the last first."""

    def __init__(self, use: Use) -> None:
        self.use = use
        self.queue = use.traffic_class, round(_BANDS_PER_OCTAVE * math.log2(use.worth))
        self.keys: dict[bytes, None] = {}


class Evictor:
    """The segment with the least worth for its age leaves first, which is LRU where all are worth the same.

    Segments of about equal worth share a queue, so only the oldest of each queue has to be looked at.
    """

    def __init__(self, clock: CacheClock) -> None:
        self.counts: Counter[str] = Counter()  # blocks, by class
        self.segment_of: dict[bytes, _Segment] = {}
        self._clock = clock
        self._queues: dict[tuple[str, int], OrderedDict[int, _Segment]] = {}

    def __len__(self) -> int:
        return len(self.segment_of)

    def put(self, keys: list[bytes], use: Use) -> None:
        """The first of `keys` will leave first. One that is here already counts as used anew."""
        if not keys:
            return
        self.remove([key for key in keys if key in self.segment_of])
        segment = _Segment(use)
        segment = self._queues.setdefault(segment.queue, OrderedDict()).setdefault(use.number, segment)
        segment.keys.update(dict.fromkeys(keys))
        self.segment_of.update(dict.fromkeys(keys, segment))
        self.counts[use.traffic_class] += len(keys)

    def remove(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            segment = self.segment_of.pop(key)
            del segment.keys[key]
            self.counts[segment.use.traffic_class] -= 1
            if not segment.keys:
                queue = self._queues[segment.queue]
                del queue[segment.use.number]
                if not queue:
                    del self._queues[segment.queue]

    def next_victim(self, among: Container[str] | None = None) -> Use | None:
        """The use to evict next, among these classes or among all.

        If everything is pinned, the pin that would last longest is broken. With more conversations than fit, breaking
        the oldest pin would lose each conversation just before it returns.
        """
        queues = [queue for (name, _), queue in self._queues.items() if among is None or name in among]
        now, age_from = self._clock.now, self._clock.uses + 1
        oldest = (
            next((segment.use for segment in queue.values() if segment.use.pinned_until <= now), None)
            for queue in queues
        )
        if unpinned := [use for use in oldest if use]:
            return min(unpinned, key=lambda use: use.worth / (age_from - use.number))
        pinned = (segment.use for queue in queues for segment in queue.values())
        return max(pinned, key=lambda use: use.pinned_until, default=None)

    def take(self, use: Use, most: int) -> list[bytes]:
        """Remove the tail of a segment."""
        keys = list(islice(self._queues[_Segment(use).queue][use.number].keys, most))
        self.remove(keys)
        return keys
