"""The gateway's own classifier, admission and measurement, without HTTP.

It does not pace output tokens, and does not time the engines.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from engine.gateway.admission.classifier import Classifier
from engine.gateway.admission.controller import AdmissionController
from engine.gateway.admission.keys import KeyStore
from engine.gateway.admission.ledger import Ledger
from engine.gateway.admission.tenants import Caller
from engine.gateway.errors import RequestError, RequestOutcome
from engine.gateway.measure.metrics import PrometheusMetrics
from engine.gateway.measure.report_buffer import ReportBuffer
from engine.gateway.measure.tracker import RequestStats, RequestTracker
from engine.knobs import GatewayKnobs
from engine.reports import Cursor, GatewayReport
from planner.twin.cluster import VirtualRequest


@dataclass(eq=False)
class ObservedRequest:
    """A request as its client saw it. What has not happened has an infinite time."""

    sender: str  # the class that it asked for
    arrived_at: float
    prompt_tokens: int
    tenant: str = ""
    cached_tokens: int = 0
    token_times: list[float] = field(default_factory=list)
    ended_at: float = math.inf
    outcome: RequestOutcome | None = None  # None while it is open, and if it found no gateway

    @property
    def ttft_s(self) -> float:
        return self.token_times[0] - self.arrived_at if self.token_times else math.inf


class SimulatedGateway:
    def __init__(self, clock: Callable[[], float], knobs: Callable[[], GatewayKnobs]) -> None:
        self._clock = clock
        self._classifier = Classifier(knobs, None, KeyStore())
        self._admission = AdmissionController(knobs, Ledger(clock=clock), lambda: 1, clock)
        self._stats, self._reports, self._metrics = RequestStats(clock), ReportBuffer(), PrometheusMetrics(lambda: 0)
        self._admitted: dict[ObservedRequest, tuple[RequestTracker, ExitStack]] = {}

    def admit(self, request: ObservedRequest, max_tokens: int) -> str:
        """Returns the request's class. Raises a RequestError if it is refused."""
        name = self._classifier.classify(None, {"X-Setpoint-Class": request.sender}, request.arrived_at)
        tracker = RequestTracker(self._stats, self._metrics.of(name), name, request.arrived_at)
        tracker.tenant = request.tenant
        try:
            with ExitStack() as admission:
                admission.enter_context(self._admission.admit(Caller(name, request.tenant), tracker))
                tracker.start(request.prompt_tokens, max_tokens)
                self._admitted[request] = tracker, admission.pop_all()
        except RequestError as error:
            tracker.close(error.outcome)
            raise
        return name

    def deliver(self, request: ObservedRequest, served: VirtualRequest, tokens: int) -> None:
        tracker, _ = self._admitted[request]
        if not request.token_times:
            request.cached_tokens = served.shape.cached_tokens
            tracker.prompt(request.prompt_tokens, request.cached_tokens)
            tracker.prefilled((served.sent_at or self._clock()) - served.began_at)
            if served.sent_at is not None and served.delivered_at is not None:
                tracker.transfer(served.delivered_at - served.sent_at, served.sent_bytes)
        request.token_times += [self._clock()] * tokens
        tracker.token(0, tokens)

    def close(self, request: ObservedRequest, outcome: RequestOutcome) -> None:
        tracker, admission = self._admitted.pop(request)
        tracker.close(outcome)
        admission.close()

    def report(self, after: Cursor | None) -> GatewayReport:
        """What follows the cursor `after`; without one, what is new since the last call."""
        now, after = self._clock(), after or self._reports.cursor
        self._reports.add(self._stats.collect())
        seconds, unclaimed = self._reports.after(after), self._classifier.unclaimed(now)
        self._admission.settle()
        levels = self._admission.take_levels()
        return GatewayReport(now, seconds, self._stats.in_flight(), unclaimed, self._reports.cursor, levels=levels)
