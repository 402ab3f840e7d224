"""Workers and their link on a virtual clock. Requests go through the engine's own schedulers and caches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.kv.cache import BlockCache
from engine.kv.keys import KeyChain
from engine.kv.prefill_cost import PrefillCost
from engine.messages import Sampling, Submit
from engine.reports import Guesses, RequestShape, Role
from engine.scheduler.scheduler import Refused, Scheduler
from engine.scheduler.step import Step, drafts
from planner.model.step_time import StepTime
from planner.twin.drafts import Guesser
from planner.twin.wire import Wire

_USUAL_CHUNK = 64


class VirtualWorker:
    def __init__(self, role: Role, knobs: WorkerKnobs, blocks: int, kv_bytes: int, step_time: StepTime) -> None:
        self.role, self.kv_bytes, self.step_time = role, kv_bytes, step_time
        cost = PrefillCost(step_time.prefill_s(_USUAL_CHUNK) / _USUAL_CHUNK, step_time.doubles_at)
        self.scheduler = Scheduler(knobs, BlockCache(blocks, kv_bytes * BLOCK_TOKENS), cost)
        self.guesser = Guesser(Guesses())
        self.weight = 1.0  # of each request in its load
        self.step: Step | None = None
        self.done_at = math.inf
        self.busy_s = 0.0
        self.inbox: list[Submit | tuple[str, range]] = []  # as in a real worker, read between steps

    @property
    def load(self) -> int:
        return len(self.scheduler.sequences) + len(self.inbox)

    def warm(self, prefix: list[int]) -> None:
        cache = self.scheduler.cache
        blocks = cache.allocate(min(len(prefix) // BLOCK_TOKENS, cache.free))
        keys = KeyChain("", self.scheduler.knobs.cache_key).keys(prefix, 0, len(blocks))
        cache.release([cache.publish(block, key) for block, key in zip(blocks, keys, strict=True)])

    def start_step(self, now: float) -> None:
        self.scheduler.cache.clock.now = now
        for message in self.inbox:
            try:
                if isinstance(message, Submit):
                    self.scheduler.add(message).drafter = self.guesser
                else:
                    self.scheduler.deliver(*message)
            except Refused:
                continue
        self.inbox.clear()
        step = self.scheduler.schedule() if self.scheduler.has_work else None
        if step and step.spans:
            size = len(step.spans), step.tokens, step.attended
            seconds = self.seconds(*size)
            self.scheduler.cost.learn(*size, seconds)
            self.step, self.done_at, self.busy_s = step, now + seconds, self.busy_s + seconds

    def seconds(self, sequences: int, tokens: int, attended: int) -> float:
        return self.step_time.seconds(sequences, tokens, attended)


@dataclass
class Request:
    traffic_class: str
    shape: RequestShape  # its cached tokens are known from its first step on
    arrived_at: float
    decoder: VirtualWorker
    computed_tokens: int = 0
    sent_at: float | None = None
    delivered_at: float | None = None
    token_times: list[float] = field(default_factory=list)


class VirtualCluster:
    def __init__(self, workers: list[VirtualWorker], wire: Wire, first_token: int = 0) -> None:
        self.workers, self.wire = workers, wire
        self.now, self.steps = 0.0, 0
        self.open: dict[str, Request] = {}
        self.fresh_tokens: Iterator[int] = count(first_token)  # made up, so that no two outputs share a prefix

    def submit(self, traffic_class: str, prompt: list[int], output_tokens: int) -> Request:
        request_id, sampling = str(next(self.fresh_tokens)), Sampling(max_tokens=max(output_tokens, 1))
        decoder = self._least_loaded("decode", "both")
        if decoder.role == "decode":
            prefill = Submit(request_id, prompt, sampling, traffic_class, send_to=("", 0))
            self._least_loaded("prefill").inbox.append(prefill)
        decoder.inbox.append(Submit(request_id, prompt, sampling, traffic_class, awaits_kv=decoder.role == "decode"))
        shape = RequestShape(len(prompt), 0, sampling.max_tokens)
        request = self.open[request_id] = Request(traffic_class, shape, self.now, decoder)
        return request

    def advance(self, until: float) -> list[Request]:
        """To the next end of a step or a transfer, or to `until` if that is sooner. Returns what it finished."""
        first = self.workers[0]
        for worker in self.workers:
            if worker.step is None:
                worker.start_step(self.now)
            if worker.done_at < first.done_at:
                first = worker
        self.now = min(first.done_at, self.wire.next_arrival(), until)
        for request_id in self.wire.advance(self.now):
            request = self.open[request_id]
            request.delivered_at = self.now
            request.decoder.inbox.append((request_id, range(request.shape.prompt_tokens - 1)))
        return self._finish_step(first) if self.now == first.done_at else []

    def _least_loaded(self, *roles: Role) -> VirtualWorker:
        able = (worker for worker in self.workers if worker.role in roles)
        return min(able, key=lambda worker: (worker.load + 1) * worker.weight)

    def _finish_step(self, worker: VirtualWorker) -> list[Request]:
        step, worker.step, worker.done_at = worker.step, None, math.inf
        assert step is not None
        self.steps += 1
        sampled, finished = [], []
        for sequence, span in zip(step.sequences, step.spans, strict=True):
            request, tokens, wrong = self.open[sequence.id], [], 0
            if not request.computed_tokens and span.cached:
                request.shape = request.shape._replace(cached_tokens=span.cached)
            if span.logits > 1:
                tokens = worker.guesser.right(len(drafts(span)))
                wrong = len(drafts(span)) - len(tokens)
            if span.logits:
                tokens.append(next(self.fresh_tokens))
                request.token_times += [self.now] * len(tokens)
            request.computed_tokens += len(span.tokens) - wrong
            sampled.append(tokens)
        for sequence in worker.scheduler.record(step, sampled):
            if sequence.prefill_only:
                request = self.open[sequence.id]
                request.sent_at = self.now
                uncached = max(request.shape.prompt_tokens - request.shape.cached_tokens, 1)
                self.wire.send(sequence.id, request.traffic_class, uncached * worker.kv_bytes)
            else:
                finished.append(self.open.pop(sequence.id))
        return finished
