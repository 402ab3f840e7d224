"""An external worker in the twin: the gateway's own queue, in front of a plain model of continuous batching."""

from collections.abc import Iterable
from itertools import takewhile

from engine.knobs import WorkerKnobs
from engine.kv.cache import BlockCache
from engine.messages import Submit
from engine.scheduler.admission_queue import AdmissionQueue, QueueEntry
from engine.scheduler.scheduler import Scheduler
from engine.scheduler.sequence import Sequence
from engine.scheduler.step import Step
from engine.scheduler.step_time import StepTime
from engine.servers.kinds import KINDS
from engine.servers.reports import ServerInfo
from engine.span import Span
from planner.twin.cluster import VirtualWorker

_UNLIMITED = 2**20


def virtual_server(server: ServerInfo, knobs: WorkerKnobs, step_time: StepTime) -> VirtualWorker:
    worker = VirtualWorker("both", knobs, 1, 1, step_time)
    worker.scheduler = _ExternalScheduler(server, worker.scheduler)
    return worker


class _ExternalScheduler(Scheduler):
    """The gateway hears of a step only once the next has begun, so what it then sends misses that one."""

    def __init__(self, server: ServerInfo, like: Scheduler) -> None:
        super().__init__(like.knobs, BlockCache(1, 1), like.cost)
        self._server, self._queue = server, AdmissionQueue(like.knobs)
        self._queue.deadlines.predictor = like.deadlines.predictor
        self._slots = _UNLIMITED if "max_running" in server.assumed else server.max_running
        self._entries: dict[Sequence, QueueEntry] = {}
        self._owners: dict[QueueEntry, Sequence] = {}
        self._sent: dict[Sequence, int] = {}  # to the server: up to which position it is to compute
        self._running: dict[Sequence, None] = {}
        self._unreported: list[Sequence] = []

    @property
    def has_work(self) -> bool:
        return bool(self.sequences or self._unreported)

    def add(self, request: Submit) -> Sequence:
        """In the twin's prompts, what is cached is a leading run of another token."""
        sequence = self.sequences[request.id] = Sequence(request, "", self.cache.clock.now)
        sequence.computed = sum(1 for _ in takewhile(request.prompt[-1].__ne__, request.prompt))
        entry = self._entries[sequence] = QueueEntry(
            request.traffic_class,
            sequence.pending,
            divisible=self._server.slices,
            unit=self._server.slice_unit,
            flow_name=sequence.flow_name,
            arrived_at=sequence.arrived_at,
            cached=sequence.computed,
        )
        entry.divisible &= self._queue.needs_slices(self._server.chunk, entry.unit)
        self._owners[entry] = sequence
        self._queue.add(entry)
        self._admit()
        return sequence

    def schedule(self) -> Step:
        spans = self._fill()
        self._update_queue()
        spans = spans or self._fill()
        return Step(list(spans), list(spans.values()), [])

    def record(self, step: Step, sampled: list[list[int]]) -> list[Sequence]:
        for sequence, span, tokens in zip(step.sequences, step.spans, sampled, strict=True):
            sequence.computed += len(span.tokens)
            sequence.extend(tokens)
            if tokens:
                self._queue.produce(self._entries[sequence], len(tokens), self.cache.clock.now)
            sequence.decoding = bool(sequence.produced)
            sliced = not sequence.decoding and sequence.computed >= self._sent[sequence]
            if sequence.finish or sliced:
                del self._sent[sequence], self._running[sequence]
            if sequence.finish or sliced or sequence.produced == 1:
                self._unreported.append(sequence)
        return [self.sequences.pop(sequence.id) for sequence in step.sequences if sequence.finish]

    def _update_queue(self) -> None:
        for sequence in self._unreported:
            if sequence.finish:
                self._queue.remove(self._entries[sequence])
                del self._owners[self._entries.pop(sequence)]
            elif sequence.decoding:
                self._queue.end_prefill(self._entries[sequence])
            else:
                self._queue.requeue(self._entries[sequence], sequence.pending, sequence.computed)
        if self._unreported:
            self._unreported.clear()
            self._admit()

    def _admit(self) -> None:
        for entry in self._queue.admit(self._slots, self.cache.clock.now):
            self._sent[self._owners[entry]] = self._owners[entry].computed + entry.grant

    def _fill(self) -> dict[Sequence, Span]:
        """Decode first, then prompts in the order of their coming. SGLang gives prompts steps of their own."""
        decoding = {each: Span([0], each.computed, (), 1) for each in self._running if each.decoding}
        apart = KINDS[self._server.engine].prefills_apart
        left, prompts = self._server.token_budget - (0 if apart else len(decoding)), {}
        chunk = self._server.chunk if self._server.chunk and len(self._sent) > 1 else _UNLIMITED
        for sequence in self._prompts() if len(decoding) < len(self._sent) else ():
            if left > 0 and (sequence in self._running or len(self._running) < self._server.max_running):
                self._running[sequence] = None
                size = min(left, chunk, self._sent[sequence] - sequence.computed)
                prompts[sequence] = Span([0] * size, sequence.computed, (), int(size == sequence.pending))
                left -= size
        return prompts if apart and prompts else decoding | prompts

    def _prompts(self) -> Iterable[Sequence]:
        def place(sequence: Sequence) -> tuple[bool, int]:
            priority = self.knobs.of(sequence.request.traffic_class).priority if self._server.by_priority else 0
            return sequence not in self._running, -priority

        return sorted((sequence for sequence in self._sent if not sequence.decoding), key=place)
