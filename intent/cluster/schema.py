"""The cluster file as a whole, and the checks that span its sections."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from intent.cluster.clients import ApiKeySpec, Origin, WebhookSpec
from intent.cluster.links import Links, LinkSpec
from intent.cluster.models import DEFAULT_MODEL, ModelName
from intent.cluster.planner import PlannerSpec
from intent.cluster.replicas import Replicas
from intent.cluster.workers import PriceSpec, Workers, WorkerSpec
from intent.errors import InputError
from intent.fields import Spec, one_of
from intent.schema import port_range
from intent.units import parse_size

Runtime = Literal["local", "ray"]
Routing = Literal["prefix", "least-loaded", "round-robin"]


class Cluster(Spec):
    """The default is one embedded worker and no link."""

    model: ModelName = Field(default=DEFAULT_MODEL, description="A hub name, a folder or a GGUF file.")
    runtime: Annotated[Runtime, one_of(Runtime, "runtime")] = Field(default="local", description="Where workers run.")
    cost_per_hour: float = Field(default=0.0, ge=0, description="In USD.")
    price: PriceSpec | None = None
    workers: Workers = (WorkerSpec(name="w0"),)
    links: Links = ()
    replicas: Replicas = Replicas()
    api_keys: tuple[ApiKeySpec, ...] = Field(default=(), max_length=1000, json_schema_extra={"minItems": 1})
    webhooks: tuple[WebhookSpec, ...] = Field(default=(), max_length=16)
    planner: PlannerSpec = PlannerSpec()
    pin: dict[str, Any] = Field(default_factory=dict, description="Worker knobs that the planner must not change.")
    quality_text: Path | None = Field(default=None, description="A file on which quality loss is measured.")
    disk_tier_path: Path | None = Field(default=None, description="The folder of the workers' disk tiers.")
    routing: Annotated[Routing, one_of(Routing, "routing")] = "prefix"
    peer_fetch: bool = Field(default=True, description="A worker may pull a cached prefix from another.")
    record_trace: Path | None = Field(default=None, description="A file for a trace of the traffic, without its text.")
    cors_origins: tuple[Origin, ...] = Field(default=(), max_length=64, description="Web pages that may call, or *.")

    @property
    def embedded(self) -> list[WorkerSpec]:
        return [worker for worker in self.workers if worker.engine == "embedded"]

    @property
    def external(self) -> list[WorkerSpec]:
        return [worker for worker in self.workers if worker.engine != "embedded"]

    @property
    def external_kv_ports(self) -> list[tuple[int, int]]:
        """The first and the last of each range."""
        return sorted({port_range(ports) for worker in self.workers for ports in worker.kv_ports})

    def price_of(self, worker: WorkerSpec) -> PriceSpec | None:
        return worker.price or self.price

    @property
    def unpriced(self) -> list[str]:
        """The workers whose tokens have no price."""
        return [worker.name for worker in self.workers if self.price_of(worker) is None]

    def kv_address_of(self, worker: WorkerSpec) -> str | None:
        """Where it listens for KV, if any worker could send it some. Loopback reaches only its own namespace."""
        if self.may_move(worker):
            return worker.kv_address or "127.0.0.1:0"
        peers = [each for each in self.embedded if each.role == "both" and each is not worker]
        fetches = worker.role == "both" and self.peer_fetch and self.routing == "prefix" and peers
        if worker.role == "decode" or (fetches and all(each.netns == worker.netns for each in peers)):
            return worker.kv_address or "127.0.0.1:0"
        return worker.kv_address if fetches else None

    def may_move(self, worker: WorkerSpec) -> bool:
        """Whether its role is the planner's to change."""
        return worker.engine == "embedded" and worker.role in ("spare", *self.replicas.by_role())

    @model_validator(mode="after")
    def _roles_are_within_bounds(self) -> Self:
        if "role" in self.pin:
            raise InputError("role cannot be pinned; it stays as workers states it unless replicas gives it bounds")
        for worker in self.workers:
            if worker.role == "spare" and worker.engine != "embedded":
                raise InputError(f"worker {worker.name} cannot be a spare: Setpoint does not start {worker.engine}")
        self.replicas.check(worker.role for worker in self.workers if worker.engine == "embedded")
        return self

    @model_validator(mode="after")
    def _places_suit_the_runtime(self) -> Self:
        placed: list[WorkerSpec | LinkSpec] = [*self.workers, *self.links]
        for each in placed:
            if each.node and self.runtime != "ray":
                raise InputError(f"{each.name} names a node, which only Ray knows; add `runtime: ray`")
            if each.netns and self.runtime == "ray":
                raise InputError(f"{each.name} has a netns; on Ray, start a node in that namespace and name the node")
        for worker in self.workers if self.runtime == "ray" else ():
            if worker.node and worker.engine != "embedded":
                raise InputError(f"worker {worker.name} runs at its url, and is not placed; leave out its node")
            if ":" in worker.device:
                raise InputError(f"worker {worker.name} names a GPU, and on Ray it is given one; write `device: cuda`")
            if worker.kv_address and not worker.node:
                raise InputError(f"worker {worker.name} has a kvAddress and may be placed anywhere; name its node")
        return self

    @field_validator("pin")
    @classmethod
    def _sizes_may_have_units(cls, pin: dict[str, Any]) -> dict[str, Any]:
        sizes = {knob: value for knob, value in pin.items() if knob.endswith("_bytes") and isinstance(value, str)}
        return pin | {knob: parse_size(value) for knob, value in sizes.items()}
