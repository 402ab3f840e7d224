"""The recent past, as the gateway, the workers and the link agents reported it."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from enforcers.link.policy import LinkReport
from engine.reports import (
    SECOND_COUNTS,
    ClassSecond,
    GatewayReport,
    InFlight,
    Latency,
    RequestShape,
    WorkerInfo,
    WorkerReport,
    traffic_names,
)
from engine.sketch import Sketch

STALE_S = 5.0
MIN_KEPT_S = 300.0
MOST_KEPT_S = 600.0
SPARSE_KEPT = 256  # of a class's latest seconds stay for its whole window, so that sparse traffic can be judged
R = TypeVar("R")


@dataclass
class Reports:
    """One round of reports. A process that did not answer is missing."""

    gateway: GatewayReport | None = None
    workers: dict[str, WorkerReport] = field(default_factory=dict)
    links: dict[str, LinkReport] = field(default_factory=dict)
    infos: dict[str, WorkerInfo] = field(default_factory=dict)  # of workers that may have been started anew
    nodes: dict[str, str] = field(default_factory=dict)  # by worker, on Ray
    absent: dict[str, str] = field(default_factory=dict)  # by target, why its process does not run, where that is known
    last_report: GatewayReport | None = None  # that a gateway left as it stopped


@dataclass
class ClassWindow:
    """One class over a stretch of time."""

    seconds: float
    counts: Counter[str]
    latencies: defaultdict[Latency, Sketch]
    arrivals: Counter[int]  # admitted or shed, by second
    shapes: list[RequestShape]
    in_flight: list[InFlight]  # now, whenever they arrived
    concurrency: list[int]  # requests in flight at each report


class Metrics:
    """Times are on this machine's monotonic clock, which all of Setpoint's processes share.

    Where a class's name is asked for, a `traffic_name` gives its requests to one model.
    """

    def __init__(self, now: float) -> None:
        self.now = self.started_at = now
        self.unclaimed: list[str] = []
        self.levels: dict[str, dict[str, float]] = {}  # of the gateway's latest report
        self.link_notes: dict[str, list[str]] = {}  # replaced and never changed, since other threads read it
        self.gateway_at = -math.inf
        self._seconds: defaultdict[str, deque[tuple[float, ClassSecond]]] = defaultdict(deque)
        self._in_flight: defaultdict[str, list[InFlight]] = defaultdict(list)
        self._concurrency: deque[tuple[float, Counter[str]]] = deque()
        self._workers: defaultdict[str, deque[tuple[float, WorkerReport]]] = defaultdict(deque)
        self._links: defaultdict[str, deque[tuple[float, LinkReport]]] = defaultdict(deque)

    def add(self, now: float, reports: Reports, keep_s: float = MIN_KEPT_S) -> None:
        self.now = now
        if reports.gateway:
            self._add_gateway(reports.gateway)
        for name, worker in reports.workers.items():
            self._workers[name].append((now, worker))
        for name, link in reports.links.items():
            self._links[name].append((now, link))
        self.link_notes = self.link_notes | {name: link.notes for name, link in reports.links.items()}
        self._forget(now - min(max(keep_s, MIN_KEPT_S), MOST_KEPT_S), now - max(keep_s, MIN_KEPT_S))

    def _add_gateway(self, report: GatewayReport) -> None:
        self.gateway_at, self.unclaimed, self.levels = self.now, report.unclaimed, report.levels
        for second in report.seconds:
            for name in traffic_names(second):
                self._seconds[name].append((self.now, second))
        self._in_flight = defaultdict(list)
        for request in report.in_flight:
            for name in traffic_names(request):
                self._in_flight[name].append(request)
        self._concurrency.append((self.now, Counter({name: len(own) for name, own in self._in_flight.items()})))

    def _forget(self, before: float, sparse_before: float) -> None:
        timelines: list[deque[tuple[float, Any]]] = [self._concurrency, *self._workers.values(), *self._links.values()]
        for timeline in timelines:
            while timeline and timeline[0][0] < before:
                timeline.popleft()
        for name, seconds in list(self._seconds.items()):
            while seconds and seconds[0][0] < (before if len(seconds) > SPARSE_KEPT else sparse_before):
                seconds.popleft()
            if not seconds:
                del self._seconds[name]

    def keep_only(self, workers: Collection[str], links: Collection[str]) -> None:
        """What any other worker or link has reported says nothing of one that may come under its name."""
        for name in self._workers.keys() - workers:
            del self._workers[name]
        for name in self._links.keys() - links:
            del self._links[name]
        self.link_notes = {name: notes for name, notes in self.link_notes.items() if name in links}

    def in_flight(self, name: str) -> list[InFlight]:
        return self._in_flight.get(name, [])

    def seconds_since(self, since: float) -> float:
        return max(self.now - max(math.ceil(since), self.started_at), 0)

    def gateway_reports_since(self, since: float) -> int:
        return sum(1 for _ in _since(self._concurrency, since))

    def has_late_outcomes(self, name: str, since: float) -> bool:
        """Whether anything has been reported since then of a request that arrived earlier."""
        return any(each.second < since <= each.booked for each in _since(self._seconds.get(name, deque()), since))

    def of_class(self, name: str, since: float, by_outcome: bool = False) -> ClassWindow:
        """The requests that arrived since then; `by_outcome`, also earlier ones, for what became of them since.

        Whole seconds only: the one that `since` falls in is left out.
        """
        counts: Counter[str] = Counter()
        latencies: defaultdict[Latency, Sketch] = defaultdict(Sketch)
        arrivals: Counter[int] = Counter()
        shapes = []
        for second in list(_since(self._seconds.get(name, deque()), since))[::-1]:  # none is reported before it
            if (second.booked if by_outcome else second.second) >= since:
                for count in SECOND_COUNTS:
                    counts[count] += getattr(second, count)
                for metric, buckets in second.latencies.items():
                    latencies[metric].merge(buckets)
                arrivals[second.second] += second.arrived - second.limited
                shapes += second.shapes
        concurrency = [by_class[name] for by_class in _since(self._concurrency, since)][::-1]
        seconds = self.seconds_since(since)
        return ClassWindow(seconds, counts, latencies, arrivals, shapes, self.in_flight(name), concurrency)

    def of_worker(self, name: str, since: float) -> list[WorkerReport]:
        """Oldest first; empty if the worker has gone silent."""
        return self._fresh(self._workers[name], since)

    def of_link(self, name: str, since: float) -> list[LinkReport]:
        """Oldest first; empty if the agent has gone silent. A report that began before `since` is left out."""
        timeline = self._links[name]
        reports = self._fresh(timeline, since)
        if reports and timeline[-len(reports)][0] - reports[0].interval_s < since:
            del reports[0]
        return reports

    def _fresh(self, timeline: deque[tuple[float, R]], since: float) -> list[R]:
        if not timeline or self.now - timeline[-1][0] >= STALE_S:
            return []
        return list(_since(timeline, since))[::-1]


def _since(timeline: deque[tuple[float, R]], since: float) -> Iterator[R]:
    """Newest first."""
    for at, item in reversed(timeline):
        if at < since:
            return
        yield item
