"""Runs the processes of a cluster, and reaches them for the control plane."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self, TypeVar

import httpx
import psutil

from enforcers.config import GATEWAY, link_target, worker_target
from engine.checkpoint import ModelError, fetch
from engine.ipc import ports
from engine.ipc.tls import Certificate
from engine.reports import Cursor
from intent.cluster.schema import Cluster
from intent.errors import InputError
from planner.metrics.recent import Reports
from planner.model.site import Site
from setpoint.access.secrets import kept_secret
from setpoint.client.connection import own_url
from setpoint.processes import cleanup
from setpoint.processes.child import Child
from setpoint.processes.discovery import at_rest, muster, nodes_by_worker
from setpoint.processes.launches import Front, Launches
from setpoint.processes.launches import StartError as StartError
from setpoint.processes.polling import Polling
from setpoint.processes.ray.runtime import OnRay
from setpoint.processes.running import survivors
from setpoint.processes.runtime import Runtime, ThisMachine
from setpoint.processes.supervisor import Supervisor
from setpoint.storage.state import LAST_REPORT_FILE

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
        self._supervisor = Supervisor()
        self._news: deque[str] = deque(maxlen=_NEWS_KEPT)
        self._inherits = bool(survivors(self._run))
        self._runtime: Runtime = ThisMachine(cluster, self._launches, self._news.append)
        if cluster.runtime == "ray":
            self._runtime = OnRay(cluster, state, self._launches, self._news.append)
        self._polling: Polling | None = None
        self._busy: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """A control plane that fails must not take down what was serving without it."""
        if self._inherits and isinstance(error, Exception):
            self._supervisor.stop()
            self._runtime.leave(end=False)
            if left := ", ".join(sorted(survivors(self._run))):
                log.warning("left running: %s; `setpoint down --state %s` ends them", left, self._state)
            else:
                log.warning("no process is left, so nothing is being served")
        else:
            self.stop()

    @property
    def sockets(self) -> dict[str, Path]:
        """By target. The gateway answers at those of the external workers."""
        links, workers = (link_target(each.name) for each in self.cluster.links), self.cluster.workers
        targets = [*links, *(worker_target(each.name) for each in workers), GATEWAY]
        return {target: self._launches.path(target, ".sock") for target in targets}

    @property
    def inference_url(self) -> str:
        return own_url(self._host, self.port, self.certificate is not None)

    def start(self, stopping: Callable[[], bool] = lambda: False) -> Site:
        """Returns once every model is loaded and measured. Call `stop` whether it succeeds or not."""
        self._require_port()
        model = str(downloaded(self.cluster.model)) if self.cluster.embedded else self.cluster.model
        runtime = self._runtime
        self.children = runtime.children(model) | {
            GATEWAY: self._launches.gateway(model, self._front, self.planner_key)
        }
        kept = [*(child.record for child in self.children.values()), *runtime.files()]
        kept += [self.sockets[worker_target(each.name)] for each in self.cluster.external]  # a gateway's that may live
        for problem in cleanup.clear(self._run, keep=kept).problems:
            log.warning("%s", problem)
        for child in self.children.values():
            if not stopping():
                child.start()
        self._supervisor.watch(self.children.values(), self._news.append)
        self.cluster, adopted = self._await(runtime.survey, stopping)
        site = self._await(lambda: self._site(adopted), stopping)
        self._supervisor.all_are_up()
        self._polling = Polling(self.cluster, self.sockets, self._state / LAST_REPORT_FILE)
        return site

    def _require_port(self) -> None:
        """Before a gateway that still serves is ended for one that could not listen."""
        gateways = survivors(self._run).get(self.sockets[GATEWAY].stem, [])
        try:
            is_ours = any(f"--port={self.port}" in each.cmdline() for each in gateways)
            ports.listen(self._host, 0 if is_ours else self.port).close()
        except psutil.Error:  # it has just ended, and the new one will speak for itself
            return
        except ports.ListenError as error:
            raise StartError(str(error)) from None

    def _await(self, look: Callable[[], T | None], stopping: Callable[[], bool]) -> T:
        while (found := look()) is None:
            if self._supervisor.failure:
                raise StartError(self._supervisor.failure)
            if stopping():
                raise StartError("stopped while starting")
            time.sleep(0.1)
        return found

    def _site(self, adopted: Collection[str]) -> Site | None:
        """None until every process is up that can be."""
        resting = at_rest(self.cluster, adopted)
        seen = self._runtime.keep(
            [each.name for each in self.cluster.embedded if worker_target(each.name) not in resting]
        )
        site = muster(self.cluster, self.sockets, resting, adopted, seen)
        away = sum(worker_target(each.name) in {*resting, *seen.absent} for each in self.cluster.embedded)
        if site is None or not _is_healthy(self.inference_url, away):
            return None
        for target in seen.absent.keys() - resting:
            log.warning("starting without %s: %s", target, seen.absent[target])
        return site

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
        self._runtime.leave(end=True)
        Child.stop([child for target, child in self.children.items() if target != GATEWAY])
        cleanup.sweep(self._state)  # what an interrupt kept `start` from adopting, or from noting
        if self._polling:
            self._polling.close()

    def restarts(self) -> Iterator[str]:
        """What has been restarted since the last call, and why."""
        while self._news:
            yield self._news.popleft()

    def reports(self, needed: Collection[str], after: Cursor) -> Reports:
        """It also starts the workers that are `needed`, and stops each other one once it has no request left."""
        assert self._polling
        seen, reports = self._runtime.keep({*needed, *self._busy}), self._polling.reports(after)
        loads = ((name, load) for name, report in reports.workers.items() for load in report.classes.values())
        self._busy = {name for name, load in loads if load.running or load.waiting}
        return replace(reports, nodes=nodes_by_worker(self.cluster, seen), absent=seen.absent)


def downloaded(model: str) -> Path:
    try:
        return fetch(model)
    except ModelError as error:
        raise InputError(str(error)) from error


def _is_healthy(url: str, away: int) -> bool:
    """An external worker that is down holds nothing up."""
    try:
        health = httpx.get(f"{url}/health", trust_env=False, verify=False).json()  # our own port, and no secret
        return health["status"] != "draining" and len(health["missing_workers"]) <= away
    except (httpx.HTTPError, ValueError, LookupError, TypeError):  # something else may hold the port
        return False
