"""What exists: the cluster file, what its workers say of themselves, and which of them are there."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import ip_address

from enforcers.config import Configuration, Settings, worker_target
from engine.knobs import Formats, WorkerKnobs, specs
from engine.reports import FormatProfile, Role, WorkerInfo, traffic_name
from engine.servers.kinds import ExternalKnobs
from intent.cluster.links import LinkSpec
from intent.cluster.schema import Cluster
from intent.schema import Intent

_LOOPBACK = "lo"


@dataclass(frozen=True)
class Site:
    """With several models, each of `pools` is a site too, on which all that holds for one model holds."""

    cluster: Cluster
    workers: dict[str, WorkerInfo] = field(default_factory=dict)  # each with the role that is in force
    nodes: Mapping[str, str] = field(default_factory=dict)  # by worker, on Ray
    lost: Mapping[str, str] = field(default_factory=dict)  # by target, why
    model: str = ""  # set if this is one pool of several
    neighbours: int = 0  # then the embedded workers of the others

    @property
    def has_several_models(self) -> bool:
        return len(self.cluster.models) > 1

    @property
    def pools(self) -> dict[str, "Site"]:
        """By model, the default first."""
        return self._pools if self.has_several_models else {self.cluster.served[0].name: self}

    @cached_property
    def _pools(self) -> dict[str, "Site"]:
        stated = {each.name: self.cluster.model_of(each).name for each in self.cluster.workers}
        found = {}
        for model in (each.name for each in self.cluster.models):
            others = {name for name in self.workers if stated.get(name, self.cluster.models[0].name) != model}
            found[model] = replace(
                self,
                cluster=self.cluster.pool(model),
                workers={name: info for name, info in self.workers.items() if name not in others},
                lost={target: why for target, why in self.lost.items() if target not in map(worker_target, others)},
                model=model,
                neighbours=len(others & self.embedded.keys()),
            )
        return found

    def pool_of(self, worker: str) -> "Site":
        return next(pool for pool in self.pools.values() if worker in pool.workers)

    def own_part(self, configuration: Configuration) -> Configuration:
        """Without the workers of other pools."""
        return configuration.without({worker_target(name) for name in configuration.workers.keys() - self.workers})

    def own_tuning(self, configuration: Configuration, tuning: Settings) -> Settings:
        targets = self.own_part(configuration).targets()
        return {target: values for target, values in tuning.items() if target in targets}

    def traffic_of(self, intent: Intent) -> str:
        """The name under which the intent's requests are measured and admitted. A sole model's is the class's own."""
        is_sole = not (self.model or self.has_several_models) and intent.model in self.pools
        return traffic_name(intent.traffic_class, None if is_sole else intent.model)

    @property
    def overflow(self) -> set[str]:
        """The workers that get requests only when the others are down or behind."""
        return {each.name for each in self.cluster.workers if each.overflow}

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
        own = self.workers.keys() - self.overflow
        present = (name for name in knobs if name in own and worker_target(name) not in self.lost)
        held = {name: role for name in present if (role := knobs[name].role or self.workers[name].role) != "spare"}
        is_one_phase = "prefill" not in held.values() or set(held.values()) == {"prefill"}
        return {name: "both" if is_one_phase else role for name, role in held.items()}

    def baseline(self, worker: str) -> WorkerKnobs:
        """A worker's knobs before any intent or plan: its default formats, and the pins."""
        cluster = self.cluster
        if self.workers[worker].server:
            return ExternalKnobs()
        role = next((each.role for each in cluster.workers if each.name == worker and cluster.may_move(each)), None)
        pin = {} if self.workers[worker].is_encoder else cluster.pin
        return WorkerKnobs.model_validate(self.workers[worker].profiles[0].formats | pin | {"role": role})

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
