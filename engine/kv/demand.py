"""Notes what requests ask of the cache. The sums are done when a report is taken, off the engine's thread."""

from collections import defaultdict, deque
from typing import NamedTuple

from engine.kv.reuse import ReuseEstimator
from engine.reports import Reuse
from engine.scheduler.scheduler import Scheduler
from engine.scheduler.sequence import Sequence

MOST_NOTED_KEYS = 131072  # while nobody takes reports, further requests go unnoted


class _Note(NamedTuple):
    traffic_class: str
    keys: list[bytes]
    prompt_tokens: int = 0  # 0 for a request that has ended
    held: int = 0
    cached: int = 0


class CacheDemand:
    """The engine's thread notes, and one other may `take`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.avoided_s: defaultdict[str, float] = defaultdict(float)  # prefill that hits spared, by class, ever
        self._scheduler = scheduler
        self._estimator = ReuseEstimator()
        self._notes: deque[_Note] = deque()
        self._noted = self._taken = 0

    def admitted(self, sequence: Sequence) -> None:
        name, cache = sequence.request.traffic_class, self._scheduler.cache
        cached = sequence.cached_tokens or 0
        self.avoided_s[name] += self._scheduler.cost.seconds(0, cached)
        others = max(0, cache.device_limit - cache.free - len(sequence.blocks))
        self._note(_Note(name, sequence.reusable_keys(), len(sequence.request.prompt), others, cached))

    def ended(self, traffic_class: str, keys: list[bytes]) -> None:
        self._note(_Note(traffic_class, keys))

    def take(self) -> dict[str, Reuse]:
        """By class, since the last call."""
        for _ in range(len(self._notes)):
            name, keys, prompt_tokens, held, cached = self._notes.popleft()
            self._taken += len(keys) + 1
            if prompt_tokens:
                self._estimator.look_up(keys, prompt_tokens, name, held, cached)
            else:
                self._estimator.touch(keys, name)
        return self._estimator.take()

    def _note(self, note: _Note) -> None:
        if self._noted - self._taken < MOST_NOTED_KEYS:
            self._noted += len(note.keys) + 1
            self._notes.append(note)
