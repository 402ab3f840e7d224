"""A gateway, workers and links that report to a controller as the real processes would."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from functools import partial

from enforcers.config import Configuration, worker_target
from enforcers.enforcer import EnforceError
from enforcers.link.policy import ClassTraffic, LinkPolicy, LinkReport
from engine.gateway.block_ids import block_ids
from engine.gateway.errors import RequestError, RequestOutcome
from engine.gateway.upstreams.routing import TokenizedPrompt
from engine.knobs import WorkerKnobs
from engine.reports import Cursor
from planner.metrics.recent import Reports
from planner.model.site import Site
from planner.twin.cluster import VirtualCluster, VirtualRequest
from planner.twin.link import VirtualLink
from planner.twin.link_rates import shaped_rate, shares
from planner.twin.workload import IDLE_LINK, LinkLoad
from setpoint.lab.simulation.gateway import ObservedRequest, SimulatedGateway
from setpoint.lab.simulation.worker import SimulatedWorker

START = datetime(2026, 3, 2, 12, 0, tzinfo=UTC)
LOADING_S = 20  # until a worker that is started takes requests
NOTICE_S = 3  # until a link's agent is sure of a slow path
_FIRST_OUTPUT_TOKEN = 1 << 24  # beyond those of any prompt


class SimulatedCluster:
    """It is also the controller's `Clock` and its `Targets`. Workers do not fetch KV from their peers."""

    def __init__(self, site: Site, start_s: float = 0.0, switch_s: float = 0.0) -> None:
        self.site, self.configuration = site, Configuration()
        self.slowdown: Callable[[WorkerKnobs], float] = lambda knobs: 1.0  # asked for each step
        self.link_load: Callable[[LinkPolicy, float], LinkLoad] = lambda policy, at_s: IDLE_LINK
        self._start_s, self._switch_s = start_s, switch_s
        self.workers = {name: self._new_worker(name) for name in site.serving}  # those that run
        self.down: dict[str, str] = {}  # by worker, why it can't be started
        self._ready_at: dict[str, float] = {}
        self._virtual = VirtualCluster(
            self.workers.values(),
            VirtualLink(None, IDLE_LINK, ()),
            lambda: self.configuration.gateway.routing,
            _FIRST_OUTPUT_TOKEN,
        )
        self._virtual.now = start_s
        self.ended: list[ObservedRequest] = []
        self.open: dict[VirtualRequest, ObservedRequest] = {}
        self.start_gateway()

    def monotonic(self) -> float:
        return self._virtual.now

    def now(self) -> datetime:
        return START + timedelta(seconds=self._virtual.now - self._start_s)

    def skip_to(self, at_s: float) -> None:
        """Nothing runs meanwhile."""
        self._virtual.now = at_s

    def attempt(self, current: Configuration, desired: Configuration, expires_s: float) -> None:
        for name, knobs in desired.workers.items():
            if name not in self.workers and knobs != current.workers[name]:
                raise EnforceError(f"{name} does not answer")
        self.reconcile(desired, expires_s)

    def reconcile(
        self, desired: Configuration, expires_s: float | None = None, silent: Collection[str] = ()
    ) -> dict[str, str]:
        self.configuration, self.expires_s = desired, expires_s
        for name in desired.workers.keys() & self.workers.keys():
            self.workers[name].configure(desired.workers[name])
        return dict.fromkeys(silent, "it does not answer")

    def submit(self, sender: str, prompt: list[int], output_tokens: int, tenant: str = "") -> ObservedRequest:
        request = ObservedRequest(sender, self.monotonic(), len(prompt), tenant)
        if self._gateway is None:
            return self._end(request, None)
        try:
            traffic_class = self._gateway.admit(request, output_tokens)
        except RequestError as error:
            return self._end(request, error.outcome)
        if not self._virtual.decoders():
            self._gateway.close(request, "failed")
            return self._end(request, "failed")
        routed = TokenizedPrompt(len(prompt), block_ids(b"", "", prompt[:-1]) if len(self.workers) > 1 else ())
        served = self._virtual.submit(traffic_class, prompt, output_tokens, routed)
        served.on_tokens = partial(self._gateway.deliver, request, served)
        self.open[served] = request
        return request

    def advance(self, until_s: float) -> None:
        """To the next end of a step or a transfer, or to `until_s` if that is sooner."""
        for served in self._virtual.advance(until_s):
            if served in self.open:
                self._close(served, "completed")

    def shape_links(self) -> None:
        """Call it once a second. An agent follows a slow path only once it has noticed it."""
        now = self.monotonic()
        for policy in self.configuration.links.values():
            noticed = self.link_load(policy, now - NOTICE_S).path_bit_s is not None
            in_force = policy if noticed else policy.model_copy(update={"min_rate_bit_s": None})
            self._virtual.link.reshape(in_force, self.link_load(policy, now), self.configuration.gateway.classes)

    def reports(self, after: Cursor | None = None) -> Reports:
        return Reports(
            gateway=self._gateway.report(after) if self._gateway else None,
            workers={name: worker.report() for name, worker in self.workers.items()},
            links={name: self._link_report(policy) for name, policy in self.configuration.links.items()},
            absent={worker_target(name): why for name, why in self.down.items()},
        )

    def supervise(self, needed: set[str]) -> None:
        """Starts the workers that are needed, and stops the others once they are idle."""
        needed, now = needed - self.down.keys(), self.monotonic()
        for name in [name for name, worker in self.workers.items() if name not in needed and not worker.load]:
            del self.workers[name]
        starting = sorted(needed - self.workers.keys())
        self._ready_at = {name: self._ready_at.get(name, now + LOADING_S) for name in starting}
        self.workers.update({name: self._new_worker(name) for name in starting if self._ready_at[name] <= now})

    def kill(self, name: str) -> None:
        """The worker's requests fail, and it stays down until it is taken out of `down`."""
        self.down[name] = "its node is down"
        worker = self.workers.pop(name)
        for served in [each for each in self.open if worker in (each.decoder, each.prefiller)]:
            self._close(served, "failed")

    def abort(self, which: Callable[[ObservedRequest], bool]) -> None:
        """These open requests fail, as when their worker dies."""
        for served in [served for served, request in self.open.items() if which(request)]:
            self._close(served, "failed")

    def start_gateway(self) -> None:
        """In place of any that runs."""
        self.abort(lambda request: True)
        self._gateway: SimulatedGateway | None = SimulatedGateway(self.monotonic, lambda: self.configuration.gateway)

    def kill_gateway(self) -> None:
        self.abort(lambda request: True)
        self._gateway = None

    def _new_worker(self, name: str) -> SimulatedWorker:
        return SimulatedWorker(self.site, name, lambda knobs: self.slowdown(knobs), self._switch_s)

    def _close(self, served: VirtualRequest, outcome: RequestOutcome) -> None:
        assert self._gateway
        if outcome != "completed":
            served.abort()
        request = self.open.pop(served)
        self._gateway.close(request, outcome)
        self._end(request, outcome)

    def _end(self, request: ObservedRequest, outcome: RequestOutcome | None) -> ObservedRequest:
        request.outcome, request.ended_at = outcome, self.monotonic()
        self.ended.append(request)
        return request

    def _link_report(self, policy: LinkPolicy) -> LinkReport:
        load = self.link_load(policy, self.monotonic() - NOTICE_S)
        rates = shares(policy, load.demand_bit_s, load.path_bit_s)
        classes = {name: ClassTraffic(round(rate / 8), 1000, 0, 100_000, []) for name, rate in rates.items()}
        downstream_s = load.downstream_delay_s if load.path_bit_s else 0.0
        return LinkReport(1.0, shaped_rate(policy, load.path_bit_s), load.path_bit_s, downstream_s, classes)
