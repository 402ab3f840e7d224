"""Runs the processes of a cluster, and reaches them for the control plane."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

import httpx

from enforcers.config import GATEWAY, link_target, worker_target
from enforcers.link.policy import LinkReport
from engine import wire
from engine.checkpoint import ModelError, fetch
from engine.reports import GatewayReport, WorkerInfo, WorkerReport
from engine.tls import Certificate
from intent.cluster import Cluster
from intent.errors import InputError
from planner.assurance.metrics import Reports
from planner.site import Site
from setpoint import leftovers
from setpoint.connection import own_url
from setpoint.launches import Front, Launches
from setpoint.launches import StartError as StartError
from setpoint.processes import Child
from setpoint.secrets import kept_secret
from setpoint.supervisor import Supervisor
from setpoint.survivors import survivors

REPORT_TIMEOUT_S = 2.0
_NEWS_KEPT = 256
T = TypeVar("T")
log = logging.getLogger(__name__)


class Fleet:
    def __init__(
        self,
        cluster: Cluster,
        state: Path,
        host: str,
        port: int,
        keys: Path | None = None,
        certificate: Certificate | None = None,
    ) -> None:
        self.cluster, self._state, self._host, self.port = cluster, state, host, port
        self._front, self.certificate = Front(host, port, keys, certificate), certificate
        self._launches = Launches(cluster, state)
        self._run = self._launches.folder
        self.planner_key = kept_secret(state / "planner-key")
        self.children: dict[str, Child] = {}
        self._pool = ThreadPoolExecutor(8, "reports")
        self._supervisor = Supervisor()
        self._news: deque[str] = deque(maxlen=_NEWS_KEPT)
        self._inherits = bool(survivors(self._run))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """A control plane that fails must not take down what was serving without it."""
        if self._inherits and isinstance(error, Exception):
            self._supervisor.stop()
            log.warning("the processes are left running; `setpoint down --state %s` ends them", self._state)
        else:
            self.stop()

    @property
    def sockets(self) -> dict[str, Path]:
        return {target: child.sockets[0] for target, child in self.children.items()}

    @property
    def inference_url(self) -> str:
        return own_url(self._host, self.port, self.certificate is not None)

    def start(self, stopping: Callable[[], bool] = lambda: False) -> Site:
        """Returns once every model is loaded and measured. Call `stop` whether it succeeds or not."""
        for worker in self.cluster.workers:
            if worker.engine != "embedded":
                raise StartError(f"worker {worker.name}: this version runs embedded workers only, not {worker.engine}")
        model = str(downloaded(self.cluster.model)) if self.cluster.workers else self.cluster.model
        (self._state / "logs").mkdir(exist_ok=True)
        launches = self._launches
        self.children = {link_target(link.name): launches.agent(link) for link in self.cluster.links}
        self.children |= {worker_target(each.name): launches.worker(each, model) for each in self.cluster.workers}
        self.children[GATEWAY] = launches.gateway(model, self._front, self.planner_key)
        for problem in leftovers.clear(self._run, keep=[child.record for child in self.children.values()]).problems:
            log.warning("%s", problem)
        for child in self.children.values():
            if not stopping():
                child.start()
        self._supervisor.watch(self.children.values(), self._news.append)
        while (site := self._site()) is None:
            if self._supervisor.failure:
                raise StartError(self._supervisor.failure)
            if stopping():
                raise StartError("stopped while starting")
            time.sleep(0.1)
        self._supervisor.all_are_up()
        return site

    def _site(self) -> Site | None:
        """None until every process is up. One that was may have died since."""
        if not (all(map(wire.listens, self.sockets.values())) and _is_healthy(self.inference_url)):
            return None
        sockets = {worker.name: self.sockets[worker_target(worker.name)] for worker in self.cluster.workers}
        try:
            return Site(self.cluster, {name: wire.call(path, "info", WorkerInfo) for name, path in sockets.items()})
        except wire.CallError:
            return None

    def stop(self) -> None:
        """An interrupt waits for this, since the processes do not hear Ctrl-C and would stay for ever."""
        try:
            self._stop()
        except KeyboardInterrupt:
            self._stop()
            raise

    def _stop(self) -> None:
        """The gateway first, so that its requests can finish."""
        self._supervisor.stop()
        Child.stop([child for target, child in self.children.items() if target == GATEWAY])
        Child.stop([child for target, child in self.children.items() if target != GATEWAY])
        leftovers.sweep(self._state)  # what an interrupt kept `start` from adopting, or from noting
        self._pool.shutdown()

    def restarts(self) -> Iterator[str]:
        """What has been restarted since the last call, and why."""
        while self._news:
            yield self._news.popleft()

    def reports(self) -> Reports:
        """Asked side by side, so that one hung process does not make the others' metrics stale."""

        def ask(target: str, kind: type[T]) -> Callable[[], T | None]:
            future = self._pool.submit(wire.call, self.children[target].sockets[0], "report", kind, REPORT_TIMEOUT_S)
            return lambda: None if isinstance(future.exception(), wire.CallError) else future.result()

        gateway = ask(GATEWAY, GatewayReport)
        workers = {each.name: ask(worker_target(each.name), WorkerReport) for each in self.cluster.workers}
        links = {each.name: ask(link_target(each.name), LinkReport) for each in self.cluster.links}
        return Reports(
            gateway(),
            {name: report for name, answer in workers.items() if (report := answer())},
            {name: counters for name, answer in links.items() if (counters := answer())},
        )


def downloaded(model: str) -> Path:
    try:
        return fetch(model)
    except ModelError as error:
        raise InputError(str(error)) from error


def _is_healthy(url: str) -> bool:
    try:
        health = httpx.get(f"{url}/health", trust_env=False, verify=False)  # our own port, and no secret
        return health.is_success and not health.json()["missing_workers"]
    except (httpx.HTTPError, ValueError, LookupError):  # something else may hold the port
        return False
