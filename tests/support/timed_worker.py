"""A scheduler whose steps take the time of a plain formula, on a clock of its own. Every sampled token is 1."""

import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from engine.knobs import WorkerKnobs
from engine.kv.cache import BlockCache
from engine.messages import Sampling, Submit
from engine.reports import StepSample
from engine.scheduler.predictor import StepPredictor
from engine.scheduler.scheduler import Scheduler
from engine.scheduler.step_time import StepTime

STEP_S, TOKEN_S = 0.006, 0.001


def idle_ttft_s(prompt):
    return STEP_S + TOKEN_S * prompt


@dataclass
class Served:
    traffic_class: str
    tenant: str
    arrived_at: float
    times: list = field(default_factory=list)

    @property
    def ttft(self):
        return self.times[0] - self.arrived_at if self.times else math.inf

    @property
    def gaps(self):
        return [later - earlier for earlier, later in itertools.pairwise(self.times)]


class TimedWorker:
    def __init__(self, classes, blocks=8192, noise=0.0, **knobs):
        self.scheduler = Scheduler(WorkerKnobs(classes=classes, **knobs), BlockCache(blocks, 1))
        self.scheduler.deadlines.predictor = StepPredictor(StepTime((STEP_S, 0, TOKEN_S, 0, 0, 0, 0, 0)))
        self.now, self.slowdown, self._noise = 0.0, 1.0, noise
        self.served, self.steps_s = {}, []
        self.work = Counter()  # by class, and by (class, tenant)
        self._rng, self._numbers, self._due, self._floods = random.Random(0), itertools.count(2), [], []

    def send(self, name, prompt, output=1, tenant="", n=1, at=None, token=None):
        """The first choice. It reaches the scheduler between steps, as in a real worker."""
        number, at = next(self._numbers), self.now if at is None else at
        for index in range(n):
            submit = Submit(f"{number}-{index}", [token or number] * prompt, Sampling(output), name)
            submit.fairness_id, submit.parent = tenant, str(number)
            self.served[submit.id] = Served(name, tenant, at)
            self._due.append((at, submit))
        self._due.sort(key=lambda each: each[0])
        return self.served[f"{number}-0"]

    def poisson(self, name, prompt, output, rate, seconds, tenant=""):
        at, sent = self.now, []
        while (at := at + self._rng.expovariate(rate)) < self.now + seconds:
            sent.append(self.send(name, prompt, output, tenant, at=at))
        return sent

    def flood(self, name, clients, prompt, output=1, tenant=""):
        self._floods.append((name, clients, prompt, output, tenant))

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self._receive()
            if self.scheduler.has_work:
                self._step()
            else:
                self.now = min(self._due[0][0], end) if self._due else end

    def _receive(self):
        present = Counter((each.traffic_class, each.request.fairness_id) for each in self.scheduler.sequences.values())
        for name, clients, prompt, output, tenant in self._floods:
            for _ in range(clients - present[name, tenant]):
                self.send(name, prompt, output, tenant)
        self.scheduler.cache.clock.now = self.now
        while self._due and self._due[0][0] <= self.now:
            at, submit = self._due.pop(0)
            submit.waited_s = self.now - at
            self.scheduler.add(submit)

    def _step(self):
        step = self.scheduler.schedule()
        seconds = self.slowdown * (STEP_S + TOKEN_S * step.tokens) * self._rng.lognormvariate(0, self._noise)
        self.now = self.scheduler.cache.clock.now = self.now + seconds
        self.steps_s.append(seconds)
        self.scheduler.learn(StepSample(len(step.spans), step.tokens, step.attended, seconds))
        for sequence, span in zip(step.sequences, step.spans, strict=True):
            served = self.served[sequence.id]
            served.times += [self.now] * span.logits
            self.work.update(
                dict.fromkeys([served.traffic_class, (served.traffic_class, served.tenant)], len(span.tokens))
            )
        self.scheduler.record(step, [[1] * span.logits for span in step.spans])
