"""The cached blocks of one tier, and the order in which they leave it."""

import math
from collections import Counter, OrderedDict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

_BANDS_AN_OCTAVE = 3


@dataclass
class Clock:
    """Age is counted in uses. Only pins need seconds, which whoever drives the scheduler keeps up to date."""

    uses: int = 0
    now: float = 0.0


class Use(NamedTuple):
    """The last use of some blocks. It goes with them from tier to tier."""

    number: int
    traffic_class: str
    worth: float = 1.0  # of keeping one of them
    pinned_until: float = 0.0


class _Run:
    """The blocks of one use: a stretch of one prefix, its tail first."""

    def __init__(self, use: Use) -> None:
        self.use = use
        self.queue = use.traffic_class, round(_BANDS_AN_OCTAVE * math.log2(use.worth))
        self.keys: dict[bytes, None] = {}


class Shelf:
    """The run with the least worth for its age leaves first, which is LRU where all are worth the same.

    Runs of about equal worth share a queue, so only the oldest of each queue has to be looked at.
    """

    def __init__(self, clock: Clock) -> None:
        self.counts: Counter[str] = Counter()  # blocks, by class
        self.run_of: dict[bytes, _Run] = {}
        self._clock = clock
        self._queues: dict[tuple[str, int], OrderedDict[int, _Run]] = {}

    def __len__(self) -> int:
        return len(self.run_of)

    def put(self, keys: list[bytes], use: Use) -> None:
        """The first of `keys` will leave first. One that is here already counts as used anew."""
        if not keys:
            return
        self.remove([key for key in keys if key in self.run_of])
        run = _Run(use)
        run = self._queues.setdefault(run.queue, OrderedDict()).setdefault(use.number, run)
        run.keys.update(dict.fromkeys(keys))
        self.run_of.update(dict.fromkeys(keys, run))
        self.counts[use.traffic_class] += len(keys)

    def remove(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            run = self.run_of.pop(key)
            del run.keys[key]
            self.counts[run.use.traffic_class] -= 1
            if not run.keys:
                queue = self._queues[run.queue]
                del queue[run.use.number]
                if not queue:
                    del self._queues[run.queue]

    def next_to_leave(self, among: Container[str] | None = None) -> Use | None:
        """Of these classes, or of all. If every run is pinned, the pin that would last longest is broken: under more
        conversations than fit, breaking the oldest would lose each of them just before it comes back."""
        queues = [queue for (name, _), queue in self._queues.items() if among is None or name in among]
        now, age_from = self._clock.now, self._clock.uses + 1
        oldest = (next((run.use for run in queue.values() if run.use.pinned_until <= now), None) for queue in queues)
        if unpinned := [use for use in oldest if use]:
            return min(unpinned, key=lambda use: use.worth / (age_from - use.number))
        pinned = (run.use for queue in queues for run in queue.values())
        return max(pinned, key=lambda use: use.pinned_until, default=None)

    def take(self, use: Use, most: int) -> list[bytes]:
        """Remove the tail of a run."""
        keys = list(islice(self._queues[_Run(use).queue][use.number].keys, most))
        self.remove(keys)
        return keys
