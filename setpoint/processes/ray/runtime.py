"""The control plane's side of `runtime: ray`. It loads nothing of Ray's."""

import hashlib
import importlib.util
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from enforcers.config import link_target, worker_target
from engine.ipc import wire
from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.access.secrets import kept_secret
from setpoint.processes.child import Child
from setpoint.processes.discovery import Placement
from setpoint.processes.factory import ProcessFactory
from setpoint.processes.ray.placement import RayNode, actor_specs, resolve_nodes
from setpoint.processes.supervisor import ProcessStatus

PLACER = "ray"
IDENTITY_FILE = "node-key.pem"
_ANSWER_S = 1.0


def require_ray() -> None:
    if missing := [name for name in ("ray", "cryptography") if importlib.util.find_spec(name) is None]:
        way_out = "on each node, run `pip install '.[ray]'` in Setpoint's checkout"
        raise InputError(f"`runtime: ray` needs {' and '.join(missing)}; {way_out}")


class RayRuntime:
    def __init__(self, cluster: Cluster, state: Path, factory: ProcessFactory, on_event: Callable[[str], None]) -> None:
        require_ray()
        self._cluster, self._state, self._factory, self._on_event = cluster, state, factory, on_event
        self._control = factory.path(PLACER, ".sock")
        self._nodes: list[RayNode] = []
        self._is_everywhere = any(link.node is None for link in cluster.links)

    def children(self, paths: Mapping[str, Path]) -> list[Child]:
        from setpoint.processes.ray.identity import kept_identity

        cluster_id = hashlib.sha256(kept_secret(self._state / "ray-id").encode()).hexdigest()[:12]
        arguments = [f"--cluster-id={cluster_id}", f"--identity={kept_identity(self._state / IDENTITY_FILE)}"]
        placer = self._factory.child(PLACER, "setpoint.processes.ray.placer", arguments)
        placer.env = {"SETPOINT_KV_SECRET": self._factory.kv_key(), "RAY_USAGE_STATS_ENABLED": "0"}
        return [placer]

    def files(self) -> list[Path]:
        return [path for path in self._factory.folder.glob("*.sock") if path.is_file()]

    def survey(self) -> tuple[Cluster, set[str]] | None:
        try:
            self._nodes, running = wire.call(self._control, "survey", tuple[list[RayNode], set[str]], _ANSWER_S)
        except wire.CallError:
            return None
        self._cluster = resolve_nodes(self._cluster, self._nodes, running)
        return self._cluster, running

    def place(self, workers: Collection[str], local: Mapping[str, ProcessStatus]) -> Placement:
        wanted = [*map(worker_target, workers), *(link_target(link.name) for link in self._cluster.links)]
        try:
            self._report_node_changes(wire.call(self._control, "survey", tuple[list[RayNode], set[str]], _ANSWER_S)[0])
            specs = actor_specs(self._cluster, self._nodes)
            placement, events = wire.call(
                self._control, "reconcile", tuple[Placement, list[str]], _ANSWER_S, specs=specs, wanted=wanted
            )
        except wire.CallError:  # the supervisor restarts the placer, and reports that
            return Placement(set(wanted))
        for each in events:
            self._on_event(each)
        return placement

    def _report_node_changes(self, nodes: list[RayNode]) -> None:
        before, now = ({node.address for node in each if node.alive} for each in (self._nodes, nodes))
        self._nodes, shaped = nodes, {link.node for link in self._cluster.links}
        for address in sorted(before - now):
            self._on_event(f"Ray has lost node {address}")
        for address in sorted(now - before):
            event = f"node {address} has joined Ray"
            if self._is_everywhere and address not in shaped:
                event += "; it gets its link agents when `serve` next starts"
            self._on_event(event)
