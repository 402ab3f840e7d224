"""One run of the twin: requests go through the engine's own schedulers and over the wire, on a virtual clock."""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, cycle, pairwise

from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.kv.cache import BlockCache
from engine.kv.keys import KeyChain
from engine.messages import Sampling, Submit
from engine.reports import RequestShape, Role
from engine.scheduler.scheduler import Refused, Scheduler
from engine.scheduler.step import Step
from planner.twin.step_time import StepTime
from planner.twin.wire import Wire
from planner.twin.workload import Demand

MAX_STEPS = 2500  # for each worker; a fast one is simulated for less time
SEED = 0  # every configuration meets the same requests


@dataclass
class ClassOutcome:
    latencies: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    requests: int = 0
    output_tokens: int = 0
    computed_tokens: int = 0  # prompt and output


@dataclass
class Outcome:
    seconds: float
    classes: dict[str, ClassOutcome]


class VirtualWorker:
    def __init__(self, role: Role, knobs: WorkerKnobs, blocks: int, kv_bytes: int, step_time: StepTime) -> None:
        self.role, self.kv_bytes, self.step_time = role, kv_bytes, step_time
        self.scheduler = Scheduler(knobs, BlockCache(blocks, kv_bytes * BLOCK_TOKENS))
        self.step: Step | None = None
        self.done_at = math.inf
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
        for message in self.inbox:
            try:
                self.scheduler.add(message) if isinstance(message, Submit) else self.scheduler.deliver(*message)
            except Refused:
                continue
        self.inbox.clear()
        step = self.scheduler.schedule() if self.scheduler.has_work else None
        if step and step.spans:
            self.step, self.done_at = step, now + self.step_time.seconds(len(step.spans), step.tokens, step.attended)


@dataclass
class _Request:
    traffic_class: str
    shape: RequestShape
    arrived_at: float
    decoder: VirtualWorker
    sent_at: float | None = None
    token_times: list[float] = field(default_factory=list)


class Simulation:
    def __init__(self, workers: list[VirtualWorker], wire: Wire, demands: Mapping[str, Demand]) -> None:
        self._workers, self._wire, self._demands = workers, wire, demands
        self._now = 0.0
        self._ids = count(len(demands))  # also the made-up tokens; the lower ones are the classes' cached prefixes
        self._prefix_token = {name: token for token, name in enumerate(demands)}
        self._requests: dict[str, _Request] = {}
        self._outcomes = {name: ClassOutcome() for name in demands}
        self._shapes = {name: cycle(demand.shapes) for name, demand in demands.items()}
        for name, demand in demands.items():
            for worker in workers:
                worker.warm([self._prefix_token[name]] * max(shape.cached_tokens for shape in demand.shapes))

    def run(self, horizon_s: float) -> Outcome:
        arrivals = heapq.merge(*(_arrivals(name, demand) for name, demand in self._demands.items()))
        arrival, steps_left = next(arrivals, (math.inf, "")), MAX_STEPS * len(self._workers)
        while steps_left:
            worker = min(self._workers, key=lambda worker: worker.done_at)
            self._now = min(arrival[0], worker.done_at, self._wire.next_arrival(), horizon_s)
            for request_id in self._wire.advance(self._now):
                self._deliver(request_id)
            if self._now == horizon_s:
                break
            if self._now == worker.done_at:
                self._finish_step(worker)
                steps_left -= 1
            if self._now == arrival[0]:
                self._submit(arrival[1])
                arrival = next(arrivals, (math.inf, ""))
            for worker in self._workers:
                if worker.step is None:
                    worker.start_step(self._now)
        for request in self._requests.values():
            self._account(request, finished=False)
        return Outcome(self._now, self._outcomes)

    def _submit(self, name: str) -> None:
        shape, number = next(self._shapes[name]), next(self._ids)
        cached = min(shape.cached_tokens, shape.prompt_tokens - 1)
        prompt = [self._prefix_token[name]] * cached + [number] * (shape.prompt_tokens - cached)
        request_id, sampling = str(number), Sampling(max_tokens=max(shape.output_tokens, 1))
        decoder = self._least_loaded("decode", "both")
        if decoder.role == "decode":
            prefill = Submit(request_id, prompt, sampling, name, send_to=("", 0))
            self._least_loaded("prefill").inbox.append(prefill)
        decoder.inbox.append(Submit(request_id, prompt, sampling, name, awaits_kv=decoder.role == "decode"))
        self._requests[request_id] = _Request(name, shape, self._now, decoder)

    def _least_loaded(self, *roles: Role) -> VirtualWorker:
        return min((worker for worker in self._workers if worker.role in roles), key=lambda worker: worker.load)

    def _finish_step(self, worker: VirtualWorker) -> None:
        step, worker.step, worker.done_at = worker.step, None, math.inf
        assert step is not None
        for sequence, span in zip(step.sequences, step.spans, strict=True):
            request = self._requests[sequence.id]
            self._outcomes[request.traffic_class].computed_tokens += len(span.tokens)
            if span.logits:
                request.token_times.append(self._now)
        sampled = [[next(self._ids)] if span.logits else [] for span in step.spans]
        for sequence in worker.scheduler.record(step, sampled):
            request = self._requests[sequence.id]
            if sequence.prefill_only:
                request.sent_at = self._now
                tokens = max(request.shape.prompt_tokens - request.shape.cached_tokens, 1)
                self._wire.send(sequence.id, request.traffic_class, tokens * worker.kv_bytes)
                continue
            self._account(self._requests.pop(sequence.id), finished=True)
            if self._demands[request.traffic_class].clients:
                self._submit(request.traffic_class)

    def _deliver(self, request_id: str) -> None:
        request = self._requests[request_id]
        self._outcomes[request.traffic_class].latencies["kv_transfer_time"].append(self._now - (request.sent_at or 0))
        request.sent_at = None
        request.decoder.inbox.append((request_id, range(request.shape.prompt_tokens - 1)))

    def _account(self, request: _Request, finished: bool) -> None:
        """What is unfinished at the end has taken at least this long, and counts if that is long already."""
        outcome, times = self._outcomes[request.traffic_class], request.token_times
        latencies = outcome.latencies
        outcome.output_tokens += len(times)
        outcome.requests += finished
        latencies["itl"] += [later - earlier for earlier, later in pairwise(times)]
        if times:
            latencies["ttft"].append(times[0] - request.arrived_at)
        if len(times) > 1:
            latencies["tpot"].append((times[-1] - times[0]) / (len(times) - 1))
        if finished:
            latencies["e2e"].append(self._now - request.arrived_at)
            return
        started = {"e2e": request.arrived_at, "ttft": None if times else request.arrived_at}
        for metric, at in (started | {"kv_transfer_time": request.sent_at}).items():
            if at is not None and self._now - at > min(latencies[metric], default=0):
                latencies[metric].append(self._now - at)


def _arrivals(name: str, demand: Demand) -> Iterator[tuple[float, str]]:
    rng = random.Random(f"{SEED} {name}")
    yield from [(0.0, name)] * demand.clients
    for second, arrived in enumerate(cycle(demand.arrivals)):
        for index in range(arrived):
            yield second + (index + rng.random()) / arrived, name
