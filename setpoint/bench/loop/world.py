"""A scenario played on a virtual cluster, which reports to a controller as the real processes would."""

import math
import random
from collections import deque
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from functools import partial

from enforcers.config import Configuration
from enforcers.link.policy import ClassTraffic, LinkReport
from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.reports import ClassLoad, StepSample, WorkerReport
from engine.tiers.demand import CacheDemand
from planner.metrics.recent import Reports
from planner.model.site import Site
from planner.model.step_time import fit
from planner.twin.cluster import VirtualCluster, VirtualWorker
from planner.twin.link_rates import STANDING_QUEUE_S, shaped_rate, shares
from planner.twin.wire import Wire
from planner.twin.workload import LinkLoad
from setpoint.bench.loop.books import Books
from setpoint.bench.loop.judging import Record
from setpoint.bench.loop.scenarios import BULK, Scenario

START = datetime(2026, 1, 5, tzinfo=UTC)
STEP_NOISE = 0.1  # the deviation of a step's time, which the planner's twin does not have
SWITCH_S = 1.0  # a change of formats
NOTICE_S = 3  # until a link's agent is sure of a slow path
GRACE_S = 5  # after the last arrival
_FIRST_OUTPUT_TOKEN = 1 << 20


class _Worker(VirtualWorker):
    def __init__(self, site: Site, name: str, knobs: WorkerKnobs, noise: Callable[[], float]) -> None:
        self._site, self._name, self._noise = site, name, noise
        info, profile = site.workers[name], site.profile(name, knobs.key)
        super().__init__(info.role, knobs, info.device_blocks, profile.kv_bytes_per_token, fit(tuple(profile.steps)))
        self.wanted, self.slowdown = knobs, 1.0
        self._stall_s, self._steps = 0.0, list[StepSample]()
        self._demand = CacheDemand(self.scheduler)
        self.scheduler.watch(self._demand.admitted, self._demand.ended)

    def start_step(self, now: float) -> None:
        if self.wanted is not self.scheduler.knobs:
            if self.wanted.key != self.scheduler.knobs.key:
                profile = self._site.profile(self._name, self.wanted.key)
                self.kv_bytes, self.step_time = profile.kv_bytes_per_token, fit(tuple(profile.steps))
                self._stall_s, self._steps = SWITCH_S, []
            self.scheduler.configure(self.wanted, self.kv_bytes * BLOCK_TOKENS)
        super().start_step(now)

    def seconds(self, sequences: int, tokens: int, attended: int) -> float:
        seconds = super().seconds(sequences, tokens, attended)
        seconds *= self.slowdown * self._noise()
        self._steps.append(StepSample(sequences, tokens, attended, seconds))
        stall_s, self._stall_s = self._stall_s, 0
        return seconds + stall_s

    def report(self) -> WorkerReport:
        steps, self._steps = self._steps, []
        classes = self.scheduler.load()
        for name, reuse in self._demand.take().items():
            classes.setdefault(name, ClassLoad()).reuse = reuse
        return WorkerReport(self.scheduler.knobs.key, steps, classes, 0, self.scheduler.cache.free)


class World:
    """Also a controller's clock, and its targets."""

    def __init__(
        self, scenario: Scenario, configuration: Configuration, seed: int, step_noise: float = STEP_NOISE
    ) -> None:
        self.scenario, self.configuration = scenario, configuration
        noise = partial(random.Random(seed).lognormvariate, 0, step_noise)
        self._workers = {name: _Worker(scenario.site, name, own, noise) for name, own in configuration.workers.items()}
        self._wire = Wire(None, LinkLoad(None, {}), ())
        self._cluster = VirtualCluster(list(self._workers.values()), self._wire, _FIRST_OUTPUT_TOKEN)
        self.books = Books(self._cluster)

    def monotonic(self) -> float:
        return self._cluster.now

    def now(self) -> datetime:
        return START + timedelta(seconds=self._cluster.now)

    def attempt(self, current: Configuration, desired: Configuration, expires_s: float) -> None:
        self.reconcile(desired)

    def reconcile(
        self, desired: Configuration, expires_s: float | None = None, silent: Collection[str] = ()
    ) -> dict[str, str]:
        self.configuration = desired
        for name, knobs in desired.workers.items():
            self._workers[name].wanted = knobs
        return {}

    def play(self, each_second: Callable[[], None] = lambda: None) -> list[Record]:
        cluster, arrivals = self._cluster, deque(self.scenario.arrivals)
        for second in range(1, int(self.scenario.seconds) + GRACE_S):
            self._set_conditions()
            while cluster.now < second:
                while arrivals and arrivals[0].at_s <= cluster.now:
                    self._admit(*arrivals.popleft()[1:])
                self.books.close(cluster.advance(min(arrivals[0].at_s if arrivals else second, second)))
            each_second()
        return self.books.records()

    def reports(self) -> Reports:
        workers = {name: worker.report() for name, worker in self._workers.items()}
        return Reports(
            self.books.report(), workers, {name: self._link_report(name) for name in self.configuration.links}
        )

    def _admit(self, name: str, prompt: list[int], output_tokens: int) -> None:
        in_flight = sum(request.traffic_class == name for request in self._cluster.open.values())
        if in_flight >= self.configuration.gateway.of(name).max_in_flight:
            self.books.shed(name)
        else:
            self.books.open(self._cluster.submit(name, prompt, output_tokens))

    def _set_conditions(self) -> None:
        for worker in self._workers.values():
            worker.slowdown = self.scenario.conditions(self._cluster.now).slowdown
        for name, policy in self.configuration.links.items():
            if self._link_load(name, self._cluster.now - NOTICE_S).path_bit_s is None:
                policy = policy.model_copy(update={"min_rate_bit_s": None})
            self._wire.reshape(policy, self._link_load(name, self._cluster.now), self.configuration.gateway.classes)

    def _link_load(self, name: str, at_s: float) -> LinkLoad:
        conditions, policy = self.scenario.conditions(at_s), self.configuration.links[name]
        path_bit_s = round(conditions.path_share * policy.rate_bit_s) if conditions.path_share < 1 else None
        return LinkLoad(path_bit_s, {BULK: math.inf} if conditions.bulk else {}, 2.5 * STANDING_QUEUE_S)

    def _link_report(self, name: str) -> LinkReport:
        policy, load = self.configuration.links[name], self._link_load(name, self._cluster.now - NOTICE_S)
        rates = shares(policy, load.demand_bit_s, load.path_bit_s)
        classes = {each: ClassTraffic(round(rate / 8), 1000, 0, 100_000, []) for each, rate in rates.items()}
        downstream_s = load.downstream_delay_s if load.path_bit_s else 0.0
        return LinkReport(1.0, shaped_rate(policy, load.path_bit_s), load.path_bit_s, downstream_s, classes)
