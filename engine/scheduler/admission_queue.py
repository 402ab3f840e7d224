"""The gateway's queue before an external worker. It has no clock or socket, so the twin runs this same class.

A request holds a slot from when it is sent until it ends, and a grant of prompt tokens until its first token.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from engine.knobs import ClassKnobs
from engine.scheduler.class_queue import ClassQueue, share_horizon

REQUEST_TOKENS = 32  # what a request weighs beside its prompt


@dataclass(eq=False)
class QueueEntry:
    traffic_class: str
    tokens: int  # of its prompts, still to be computed
    sequences: int = 1
    divisible: bool = False  # its prompt can be sent ahead in slices
    unit: int = 1  # each slice is a multiple of so many tokens
    grant: int = 0
    slots: int = 0


class EntryQueue(ClassQueue[QueueEntry]):
    slots = 0
    granted = 0

    @property
    def next_grant(self) -> int:
        """A prompt over the class's chunk goes in slices of about equal size, or else whole and alone."""
        entry = self.waiting[0]
        tokens = max(entry.tokens, 1)
        if not entry.divisible or tokens <= self.knobs.chunk:
            return tokens
        units = -(-tokens // entry.unit)
        slices = -(-units // max(self.knobs.chunk // entry.unit, 1))
        return min(-(-units // slices) * entry.unit, tokens)

    @property
    def next_work(self) -> int:
        return self.next_grant + (0 if self.waiting[0].slots else REQUEST_TOKENS)


class AdmissionQueue:
    def __init__(self, knobs: Callable[[str], ClassKnobs]) -> None:
        self._knobs = knobs
        self.classes: dict[str, EntryQueue] = {}
        self.slots = 0  # that are taken
        self.backlog = 0  # prompt tokens, waiting or granted

    def add(self, entry: QueueEntry) -> None:
        name = entry.traffic_class
        self.classes.setdefault(name, EntryQueue(self._knobs(name))).waiting.append(entry)
        self.backlog += entry.tokens

    def requeue(self, entry: QueueEntry, tokens: int) -> None:
        """The entry keeps its slot and its place, and waits for a new grant with `tokens` left."""
        self.end_prefill(entry)
        entry.tokens = tokens
        self.classes[entry.traffic_class].waiting.appendleft(entry)
        self.backlog += tokens

    def end_prefill(self, entry: QueueEntry) -> None:
        self.classes[entry.traffic_class].granted -= entry.grant
        self.backlog -= entry.tokens
        entry.grant = entry.tokens = 0

    def remove(self, entry: QueueEntry) -> None:
        """Call it once for each entry, whether that waits or runs."""
        queue = self.classes[entry.traffic_class]
        if not entry.grant and entry in queue.waiting:
            queue.waiting.remove(entry)
        self.end_prefill(entry)
        queue.slots -= entry.slots
        self.slots -= entry.slots
        if not (queue.slots or queue.waiting):
            del self.classes[entry.traffic_class]

    def needs_slices(self, server_chunk: int | None, unit: int) -> bool:
        """Not where the server itself cuts a prompt as finely, which vLLM does only beside another request."""
        return not (server_chunk and server_chunk <= unit and self.slots)

    def admit(self, slots: int) -> Iterator[QueueEntry]:
        """Grants all entries that may go now to a server with so many slots."""
        for name, queue in self.classes.items():
            queue.knobs = self._knobs(name)
        while entry := self._admit_one(slots):
            yield entry

    def _admit_one(self, slots: int) -> QueueEntry | None:
        wanting = [queue for queue in self.classes.values() if queue.waiting]
        wanting.sort(key=lambda queue: (queue.credit < queue.next_work, queue.rank))
        free = slots - self.slots
        for queue in wanting:
            entry, knobs = queue.waiting[0], queue.knobs
            needed = 0 if entry.slots else min(entry.sequences, max(slots, 1), knobs.max_running)
            if queue.granted and queue.granted + queue.next_grant > knobs.chunk:
                continue
            if needed and queue.slots + needed > knobs.max_running:
                continue
            if needed > max(free, 0):
                free = 0  # or smaller requests would keep it out for ever
                continue
            work, horizon = queue.next_work, share_horizon(max(each.next_work for each in wanting))
            for each in self.classes.values():
                each.account(work if each is queue else 0, work, horizon, deprived=True)
            entry.grant = queue.next_grant
            entry.slots += needed
            queue.granted += entry.grant
            queue.slots += needed
            self.slots += needed
            return queue.waiting.popleft()
        return None
