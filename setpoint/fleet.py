"""Runs the processes of a cluster, and reaches them for the control plane."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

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
from setpoint.connection import own_url
from setpoint.launches import Front, Launches
from setpoint.launches import StartError as StartError
from setpoint.processes import Child, end, recorded
from setpoint.secrets import kept_secret

REPORT_TIMEOUT_S = 2.0
T = TypeVar("T")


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
        strays = set(self._run.glob("*.pid")) - {child.record for child in self.children.values()}
        end([process for record in strays if (process := recorded(record)[0])])
        for child in self.children.values():
            child.start()
        while not (all(map(wire.listens, self.sockets.values())) and _is_healthy(self.inference_url)):
            if dead := [child for child in self.children.values() if not child.alive]:
                raise StartError(f"{dead[0].name} did not start: {dead[0].last_words()} (see {dead[0].log})")
            if stopping():
                raise StartError("stopped while starting")
            time.sleep(0.1)
        sockets = {worker.name: self.sockets[worker_target(worker.name)] for worker in self.cluster.workers}
        return Site(self.cluster, {name: wire.call(path, "info", WorkerInfo, 30) for name, path in sockets.items()})

    def stop(self) -> None:
        """An interrupt waits for this, since the processes do not hear Ctrl-C and would stay for ever."""
        try:
            self._stop()
        except KeyboardInterrupt:
            self._stop()
            raise

    def _stop(self) -> None:
        """The gateway first, so that its requests can finish."""
        Child.stop([child for target, child in self.children.items() if target == GATEWAY])
        Child.stop([child for target, child in self.children.items() if target != GATEWAY])
        self._pool.shutdown()
        if self._run.exists() and not any(self._run.iterdir()):
            self._run.rmdir()

    def revive(self) -> Iterator[str]:
        """Restart what has died, and say so."""
        for child in self.children.values():
            last_words = None if child.alive else child.last_words()
            if last_words is not None and child.revive():
                yield f"{child.name} had ended and was restarted; its log ends: {last_words[:200]}"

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
