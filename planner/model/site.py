"""What exists: the cluster file, what its workers say of themselves, and which of them are there."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_address

from enforcers.config import worker_target
from engine.knobs import Formats, WorkerKnobs, specs
from engine.reports import FormatProfile, Role, WorkerInfo
from engine.servers.kinds import ExternalKnobs
from intent.cluster.links import LinkSpec
from intent.cluster.schema import Cluster

_LOOPBACK = "lo"


@dataclass(frozen=True)
class Site:
    cluster: Cluster
    workers: dict[str, WorkerInfo] = field(default_factory=dict)  # each with the role that is in force
    nodes: Mapping[str, str] = field(default_factory=dict)  # by worker, on Ray
    lost: Mapping[str, str] = field(default_factory=dict)  # by target, why

    @property
    def serving(self) -> dict[str, WorkerInfo]:
        present = {name: info for name, info in self.workers.items() if worker_target(name) not in self.lost}
        return {name: info for name, info in present.items() if info.role != "spare"}

    @property
    def embedded(self) -> dict[str, WorkerInfo]:
        """Only these have formats and tiers. In `workers` they come first."""
        return {name: info for name, info in self.workers.items() if info.server is None}

    def roles(self, knobs: Mapping[str, WorkerKnobs]) -> dict[str, Role]:
        """Of the workers that would get requests under these knobs. Without both phases, each worker does both."""
        present = (name for name in knobs if worker_target(name) not in self.lost)
        held = {name: role for name in present if (role := knobs[name].role or self.workers[name].role) != "spare"}
        is_one_phase = "prefill" not in held.values() or set(held.values()) == {"prefill"}
        return {name: "both" if is_one_phase else role for name, role in held.items()}

    def baseline(self, worker: str) -> WorkerKnobs:
        """A worker's knobs before any intent or plan: its default formats, and the pins."""
        cluster = self.cluster
        if self.workers[worker].server:
            return ExternalKnobs()
        role = next((each.role for each in cluster.workers if each.name == worker and cluster.may_move(each)), None)
        return WorkerKnobs.model_validate(self.workers[worker].profiles[0].formats | cluster.pin | {"role": role})

    def profiles(self, worker: str) -> dict[str, FormatProfile]:
        return self._profiles[worker]

    @cached_property
    def _profiles(self) -> dict[str, dict[str, FormatProfile]]:
        return {
            name: {Formats(**profile.formats).key: profile for profile in info.profiles}
            for name, info in self.workers.items()
        }

    def profile(self, worker: str, formats_key: str) -> FormatProfile:
        return self.profiles(worker)[formats_key]

    @property
    def pins_formats(self) -> bool:
        return any(spec.lossy and knob in self.cluster.pin for knob, spec in specs(WorkerKnobs).items())

    @property
    def kv_ports(self) -> list[int]:
        return sorted({info.kv_address[1] for info in self.workers.values() if info.kv_address})

    @property
    def kv_link(self) -> LinkSpec | None:
        """The link by which KV leaves the prefill workers; none if it stays on a loopback that is not shaped."""
        if self.nodes:
            return self._link_between_nodes()
        hosts = [info.kv_address[0] for info in self.workers.values() if info.kv_address]
        senders = {worker.netns for worker in self.cluster.workers if worker.role == "prefill"}
        stays = all(map(_is_loopback, hosts))
        theirs = (link for link in self.cluster.links if link.netns in senders)
        return next((link for link in theirs if (link.interface == _LOOPBACK) == stays), None)

    def _link_between_nodes(self) -> LinkSpec | None:
        senders, receivers = (
            {self.nodes.get(name) for name, info in self.serving.items() if info.role == role}
            for role in ("prefill", "decode")
        )
        return next((link for link in self.cluster.links if link.node in senders and receivers - {link.node}), None)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
