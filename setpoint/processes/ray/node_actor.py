"""The Ray actor that holds one process's place on a node, and keeps that process running."""

import os
import socket
import sys
from collections import deque
from pathlib import Path

import ray
from msgspec import Struct

from engine.ipc import ports
from engine.ipc.remote import Remote
from intent.cluster.links import LinkSpec
from intent.cluster.schema import Cluster
from intent.cluster.workers import WorkerSpec
from setpoint.access.secrets import replacing
from setpoint.processes.child import Child, release
from setpoint.processes.keeper import Keeper
from setpoint.processes.launches import Launches, threads_each
from setpoint.processes.ray.placement import Order
from setpoint.storage.state import default_state_dir

_NEWS_KEPT = 16


class Papers(Struct):
    """What every process of one cluster is given."""

    cluster_id: str
    release: str
    identity: str
    kv_key: str


class Standing(Struct):
    digest: str  # of its task and papers
    node: str
    ports: list[int]  # control, then a worker's requests
    trouble: str | None
    failed: bool
    news: list[str]


class Post:
    """Its constructor never raises: Ray would give the actor up, and with it the reason."""

    def __init__(self, order: Order, papers: Papers, digest: str) -> None:
        self._digest, self._node = digest, str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]
        self._state = default_state_dir().with_name("setpoint-nodes") / f"{papers.cluster_id}-{self._node}"
        self._news: deque[str] = deque(maxlen=_NEWS_KEPT)
        self._held: list[socket.socket] = []
        self._addresses: dict[Path, Remote] = {}
        self._keeper: Keeper | None = None
        self._refusal: str | None = None
        try:
            self._keeper = Keeper(self._child(order, papers), self._news.append, self._write_addresses)
        except (OSError, ValueError) as error:
            self._refusal = f"it cannot be started: {error}"

    def standing(self) -> Standing:
        news = [self._news.popleft() for _ in range(len(self._news))]
        trouble, failed = (self._keeper.trouble, self._keeper.failed) if self._keeper else (self._refusal, True)
        trouble = trouble and f"{trouble} (see {self._state / 'logs'} on {self._node})"
        return Standing(
            self._digest, self._node, [each.port for each in self._addresses.values()], trouble, failed, news
        )

    def close(self) -> None:
        if self._keeper:
            self._keeper.leave(end=True)
            self._keeper.join()
        for remote in self._addresses.values():
            Path(remote.identity).unlink(missing_ok=True)

    def _child(self, order: Order, papers: Papers) -> Child:
        if papers.release != release():
            raise ValueError(f"the node has Setpoint {release()}, not {papers.release}; install the same on each")
        self._state.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._state / "logs").mkdir(exist_ok=True)
        task, cluster = order.task, Cluster.model_validate(order.task.cluster)
        launches = Launches(cluster, self._state)
        if task.worker:
            child = self._worker(launches, WorkerSpec.model_validate(task.worker), cluster.model, order, papers)
        else:
            child = launches.agent(LinkSpec.model_validate(task.link))
        identity = child.record.with_suffix(".pem")
        with replacing(identity, papers.identity.encode()):
            self._addresses = {path: Remote(self._node, self._hold_port(), str(identity)) for path in child.sockets}
        child.argv = [sys.executable, "-P", "-m", "setpoint.processes.ray.tied", str(os.getpid()), *child.argv]
        return child

    def _worker(self, launches: Launches, worker: WorkerSpec, model: str, order: Order, papers: Papers) -> Child:
        """Without a GPU from Ray it takes none, whatever its node has."""
        threads, device = worker.threads or threads_each(order.neighbours), worker.device if order.gpus else "cpu"
        kv_address = worker.kv_address
        if order.task.receives_kv and not kv_address:
            kv_address = f"[{self._node}]" if ":" in self._node else self._node
            kv_address += f":{self._hold_port()}"
        worker = worker.model_copy(update={"threads": threads, "device": device})
        return launches.placed_worker(worker, model, kv_address if order.task.receives_kv else None, papers.kv_key)

    def _hold_port(self) -> int:
        """Bound without listening, it stays ours while the model loads and across restarts, and the process can bind
        it too. So callers find a restarted process where it was."""
        holder = socket.socket(ports.family(self._node))
        self._held.append(holder)
        holder.bind((self._node, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return int(holder.getsockname()[1])

    def _write_addresses(self) -> None:
        for path, remote in self._addresses.items():
            remote.write(path)
