"""The processes that a cluster file calls for, and the sockets by which the control plane reaches them."""

import hashlib
import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import httpx
import psutil

from enforcers.config import GATEWAY, link_target, worker_target
from enforcers.link.policy import LinkReport
from engine import wire
from engine.checkpoint import ModelError, fetch
from engine.reports import GatewayReport, WorkerInfo, WorkerReport
from engine.tls import Certificate
from intent.cluster import Cluster, LinkSpec, WorkerSpec
from intent.errors import InputError
from planner.assurance.metrics import Reports
from planner.site import Site
from setpoint.connection import own_url
from setpoint.lab.namespaces import in_netns
from setpoint.processes import Child, end, recorded
from setpoint.secrets import kept_secret

REPORT_TIMEOUT_S = 2.0
_LONGEST_SOCKET_FOLDER = 50  # a socket's whole path has about 100 bytes
_MOST_THREADS = 16
T = TypeVar("T")


class StartError(OSError):
    """Something that the cluster needs could not be started."""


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
        self._keys, self.certificate = keys, certificate
        self._run = _socket_folder(state)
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
        self.children = {link_target(link.name): self._agent(link) for link in self.cluster.links}
        self.children |= {worker_target(worker.name): self._worker(worker, model) for worker in self.cluster.workers}
        self.children[GATEWAY] = self._gateway(model)
        strays = set(self._run.glob("*.pid")) - {child.record for child in self.children.values()}
        end([process for record in strays if (process := recorded(record)[0])])
        for child in self.children.values():
            child.start()
        while not (all(map(_listens, self.sockets.values())) and _is_healthy(self.inference_url)):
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

    def _agent(self, link: LinkSpec) -> Child:
        options = {"name": link.name, "interface": link.interface, "netns": link.netns}
        flags = ["--take-over"] * link.take_over + ["--ingress"] * link.ingress
        return self._child(link_target(link.name), "enforcers.link.agent", [*_options(options), *flags])

    def _worker(self, worker: WorkerSpec, model: str) -> Child:
        target = worker_target(worker.name)
        options = {
            "name": worker.name,
            "model": model,
            "role": worker.role,
            "device": worker.device,
            "threads": worker.threads or _threads(len(self.cluster.workers)),
            "requests": self._path(target, ".requests"),
            "kv-listen": self.cluster.kv_address_of(worker),
            "device-tier-bytes": worker.device_tier_bytes,
            "disk-tier": (self.cluster.disk_tier_path or self._state / "kv").expanduser().absolute() / worker.name,
            "knobs": json.dumps(self.cluster.pin),
            "quality-text": self.cluster.quality_text,
        }
        child = self._child(target, "engine.worker", _options(options))
        child.env = {"SETPOINT_KV_SECRET": kept_secret(self._state / "kv-key")}
        child.sockets = [*child.sockets, self._path(target, ".requests")]
        child.argv = in_netns(worker.netns, child.argv) if worker.netns else child.argv
        return child

    def _gateway(self, model: str) -> Child:
        options = {"model": model, "model-name": self.cluster.model, "host": self._host, "port": self.port}
        chain, key = self.certificate or (None, None)
        options |= {"keys": self._keys, "tls-cert": chain, "tls-key": key}
        workers = [f"--worker={self._path(worker_target(each.name), '.requests')}" for each in self.cluster.workers]
        child = self._child(GATEWAY, "engine.gateway", [*_options(options), *workers])
        child.env = {"SETPOINT_PLANNER_KEY": self.planner_key}
        if trace := self.cluster.record_trace:
            child.argv = [*child.argv, f"--record-trace={trace.expanduser().absolute()}"]
            child.env = {**child.env, "SETPOINT_TRACE_KEY": kept_secret(self._state / "trace-key")}
        return child

    def _child(self, target: str, module: str, arguments: list[str]) -> Child:
        control, record = self._path(target, ".sock"), self._path(target, ".pid")
        argv = [sys.executable, "-P", "-m", module, f"--control={control}", *arguments]
        return Child(target, argv, {}, [control], record, self._state / "logs" / f"{record.stem}.log")

    def _path(self, target: str, suffix: str) -> Path:
        name = target.replace("/", "-")
        return self._run / ((name if len(name) <= 32 else f"{name[:23]}-{_digest(name)[:8]}") + suffix)


def downloaded(model: str) -> Path:
    try:
        return fetch(model)
    except ModelError as error:
        raise InputError(str(error)) from error


def _options(values: dict[str, object] | dict[str, str | None]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _threads(workers: int) -> int:
    """Each worker gets cores of its own; where there are many, one is left for the gateway."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(usable, psutil.cpu_count(logical=False) or usable)
    return max(1, min((cores - (cores > 4)) // workers, _MOST_THREADS))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _socket_folder(state: Path) -> Path:
    """Whoever can enter it can command the processes, so it must be ours alone."""
    folder = state / "run"
    if len(os.fsencode(folder)) > _LONGEST_SOCKET_FOLDER:
        base = tempfile.gettempdir()
        folder = Path(base if len(base) < 24 else "/tmp") / f"setpoint-{_digest(str(state))}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
        raise StartError(f"{folder} belongs to someone else; remove it")
    folder.chmod(0o700)
    return folder


def _is_healthy(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False, verify=False).is_success  # our own port, and no secret
    except httpx.HTTPError:
        return False


def _listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0
