"""The control plane's side of `runtime: ray`. It loads nothing of Ray's."""

import hashlib
import importlib.util
from collections.abc import Callable, Collection
from pathlib import Path

from enforcers.config import link_target, worker_target
from engine.ipc import wire
from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.access.secrets import kept_secret
from setpoint.processes.child import Child
from setpoint.processes.launches import Launches
from setpoint.processes.ray.placement import Node, laid_out, orders
from setpoint.processes.runtime import Whereabouts

PLACER = "ray"
IDENTITY_FILE = "node-key.pem"
_ANSWER_S = 1.0


def require_ray() -> None:
    if missing := [name for name in ("ray", "cryptography") if importlib.util.find_spec(name) is None]:
        way_out = "on each node, run `pip install '.[ray]'` in Setpoint's checkout"
        raise InputError(f"`runtime: ray` needs {' and '.join(missing)}; {way_out}")


class OnRay:
    def __init__(self, cluster: Cluster, state: Path, launches: Launches, tell: Callable[[str], None]) -> None:
        require_ray()
        self._cluster, self._state, self._launches, self._tell = cluster, state, launches, tell
        self._control = launches.path(PLACER, ".sock")
        self._nodes: list[Node] = []
        self._is_everywhere = any(link.node is None for link in cluster.links)

    def children(self, model: str) -> dict[str, Child]:
        from setpoint.processes.ray.identity import kept_identity

        cluster_id = hashlib.sha256(kept_secret(self._state / "ray-id").encode()).hexdigest()[:12]
        arguments = [f"--cluster-id={cluster_id}", f"--identity={kept_identity(self._state / IDENTITY_FILE)}"]
        placer = self._launches.child(PLACER, "setpoint.processes.ray.placer", arguments)
        placer.env = {"SETPOINT_KV_SECRET": self._launches.kv_key(), "RAY_USAGE_STATS_ENABLED": "0"}
        return {PLACER: placer}

    def files(self) -> list[Path]:
        return [path for path in self._launches.folder.glob("*.sock") if path.is_file()]

    def survey(self) -> tuple[Cluster, set[str]] | None:
        try:
            self._nodes, running = wire.call(self._control, "survey", tuple[list[Node], set[str]], _ANSWER_S)
        except wire.CallError:
            return None
        self._cluster = laid_out(self._cluster, self._nodes, running)
        return self._cluster, running

    def keep(self, workers: Collection[str]) -> Whereabouts:
        wanted = [*map(worker_target, workers), *(link_target(link.name) for link in self._cluster.links)]
        try:
            self._notice(wire.call(self._control, "survey", tuple[list[Node], set[str]], _ANSWER_S)[0])
            asked = orders(self._cluster, self._nodes)
            whereabouts, news = wire.call(
                self._control, "keep", tuple[Whereabouts, list[str]], _ANSWER_S, orders=asked, wanted=wanted
            )
        except wire.CallError:  # it is restarted like any other process, and that is told
            return Whereabouts(set(wanted))
        for each in news:
            self._tell(each)
        return whereabouts

    def leave(self, end: bool) -> None:
        """The placer ends what it has placed when the fleet ends it."""

    def _notice(self, nodes: list[Node]) -> None:
        before, now = ({node.address for node in each if node.alive} for each in (self._nodes, nodes))
        self._nodes, shaped = nodes, {link.node for link in self._cluster.links}
        for address in sorted(before - now):
            self._tell(f"Ray has lost node {address}")
        for address in sorted(now - before):
            unshaped = self._is_everywhere and address not in shaped
            self._tell(
                f"node {address} has joined Ray" + "; it gets its link agents when `serve` next starts" * unshaped
            )
