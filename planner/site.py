"""What exists: the cluster file, and what its workers said of themselves when they started."""

from dataclasses import dataclass, field
from ipaddress import ip_address

from engine.knobs import Formats, WorkerKnobs
from engine.reports import FormatProfile, WorkerInfo
from intent.cluster import Cluster, LinkSpec

_LOOPBACK = "lo"


@dataclass(frozen=True)
class Site:
    cluster: Cluster
    workers: dict[str, WorkerInfo] = field(default_factory=dict)

    def baseline(self, worker: str) -> WorkerKnobs:
        """A worker's knobs before any intent or plan: its default formats, and the pins."""
        return WorkerKnobs.model_validate(self.workers[worker].profiles[0].formats | self.cluster.pin)

    def profiles(self, worker: str) -> dict[str, FormatProfile]:
        return {Formats(**profile.formats).key: profile for profile in self.workers[worker].profiles}

    def profile(self, worker: str, formats_key: str) -> FormatProfile:
        return self.profiles(worker)[formats_key]

    @property
    def pins_formats(self) -> bool:
        return any(knob in Formats.model_fields or knob.endswith("_kv_format") for knob in self.cluster.pin)

    @property
    def kv_ports(self) -> list[int]:
        return sorted({info.kv_address[1] for info in self.workers.values() if info.kv_address})

    @property
    def kv_link(self) -> LinkSpec | None:
        """The link by which KV leaves the prefill workers; none if it stays on a loopback that is not shaped."""
        hosts = [info.kv_address[0] for info in self.workers.values() if info.kv_address]
        senders = {worker.netns for worker in self.cluster.workers if worker.role == "prefill"}
        stays = all(map(_is_loopback, hosts))
        theirs = (link for link in self.cluster.links if link.netns in senders)
        return next((link for link in theirs if (link.interface == _LOOPBACK) == stays), None)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
