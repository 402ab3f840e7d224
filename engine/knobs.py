"""Every setting of the engine that can change while it serves. A knob is declared here and nowhere else."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from engine.reports import Role

DEFAULT_CLASS = "default"
PLANNER_CLASS = "setpoint-planner"
BLOCK_TOKENS = 16
KV_PLACES = ("host", "disk", "wire")  # off the device, each with a format of its own

WeightFormat = Literal["fp32", "bf16", "int8", "int4", "fp8"]
ActivationFormat = Literal["auto", "full", "int8"]
KVFormat = Literal["full", "int8"]
Eviction = Literal["lru", "cost"]
Routing = Literal["prefix", "least_loaded", "round_robin"]
Cost = Literal["free", "brief pause"]


def knob(description: str, unit: str = "", cost: Cost = "free", **bounds: Any) -> Any:
    """The metadata of one knob, for use in `Annotated`."""
    return Field(description=description, json_schema_extra={"unit": unit, "cost": cost}, **bounds)


class Knobs(BaseModel):
    """Immutable, and strict about names, so that a misspelt knob is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


Rank = Annotated[int, knob("Higher is served first and may preempt lower.", ge=0, le=100)]


class Formats(Knobs):
    """The number formats of a worker. Together they decide its quality loss."""

    weights: Annotated[WeightFormat, knob("Format of the weights.", cost="brief pause")] = "fp32"
    prefill_weights: Annotated[
        WeightFormat | None, knob("Weights of steps that hold prefill, if they differ.", cost="brief pause")
    ] = None
    activations: Annotated[
        ActivationFormat, knob("Activations in decode; auto is the device's fastest.", cost="brief pause")
    ] = "auto"
    prefill_activations: Annotated[
        ActivationFormat, knob("Activations in prefill; auto is the device's fastest.", cost="brief pause")
    ] = "auto"
    kv_format: Annotated[KVFormat, knob("Format of KV; full is the model's precision.", cost="brief pause")] = "full"

    @property
    def formats(self) -> "Formats":
        """These fields alone, also from a subclass."""
        return Formats(**{name: getattr(self, name) for name in Formats.model_fields})

    @property
    def key(self) -> str:
        """Equal for formats that compute the same thing."""
        prefill = f"{self.prefill_weights or self.weights}+{self.prefill_activations}"
        return f"{prefill}/{self.weights}+{self.activations}/{self.kv_format}"


class ClassKnobs(Knobs):
    """How a worker treats one class."""

    priority: Rank = 40
    chunk: Annotated[int, knob("Most prompt tokens of the class in one step.", "tokens", ge=1, le=65536)] = 65536
    step_s: Annotated[float | None, knob("Its chunk shrinks so that a step takes about this long.", "s", gt=0)] = None
    max_running: Annotated[int, knob("Most requests of the class in the batch.", "requests", ge=1, le=1024)] = 1024
    floor: Annotated[float, knob("Share of the work that the class gets under higher ones.", ge=0, le=1)] = 0.05
    mark: Annotated[int, knob("DSCP on the class's KV connections, by which the link knows it.", ge=0, le=63)] = 0
    kv_reserved_bytes: Annotated[int, knob("The class's KV in memory that others can't evict.", "bytes", ge=0)] = 0
    kv_limit_bytes: Annotated[int | None, knob("Most KV of the class in memory.", "bytes", ge=0)] = None


class WorkerKnobs(Formats):
    """A worker's whole configuration."""

    role: Annotated[Role | None, knob("Which requests it gets; none is the role that it was started with.")] = None
    token_budget: Annotated[int, knob("Most tokens in one step.", "tokens", ge=16, le=65536)] = 512
    max_running: Annotated[int, knob("Most requests in the batch.", "requests", ge=1, le=1024)] = 32
    device_tier_bytes: Annotated[
        int | None, knob("KV on the device, if less than the worker began with.", "bytes", "brief pause", ge=0)
    ] = None
    host_tier_bytes: Annotated[int, knob("Host memory for KV evicted from the device.", "bytes", ge=0)] = 0
    disk_tier_bytes: Annotated[int, knob("Disk for copies of KV, which outlast a restart.", "bytes", ge=0)] = 0
    host_kv_format: Annotated[KVFormat, knob("Of the host tier; full is the device's.", cost="brief pause")] = "full"
    disk_kv_format: Annotated[KVFormat, knob("Of the disk tier; full is the device's.", cost="brief pause")] = "full"
    wire_kv_format: Annotated[KVFormat, knob("Of transfers, where a link is slow enough.", cost="brief pause")] = "full"
    eviction: Annotated[Eviction, knob("What leaves memory first: the oldest, or the cheapest for its age.")] = "cost"
    pinning: Annotated[bool, knob("Keep a conversation's KV through its usual pause.")] = True
    speculation: Annotated[int, knob("Tokens drafted by n-gram lookup; 0 is off.", "tokens", ge=0, le=8)] = 0
    classes: dict[str, ClassKnobs] = {}

    def of(self, traffic_class: str) -> ClassKnobs:
        return self.classes.get(traffic_class) or self.classes.get(DEFAULT_CLASS) or _PLAIN_CLASS

    def packs(self, place: str) -> bool:
        """Whether KV is coarser there than on the device."""
        return self.kv_format == "full" and getattr(self, f"{place}_kv_format") == "int8"

    @property
    def lossy_kv(self) -> bool:
        return any(map(self.packs, KV_PLACES))

    @property
    def cache_key(self) -> str:
        """Names the KV. What may have been packed on its way, or computed from such, never passes for exact."""
        return self.key + "~int8" * self.lossy_kv


class Admission(Knobs):
    """How the gateway admits one class."""

    max_request_rate: Annotated[float | None, knob("Requests beyond this get a 429.", "1/s", ge=0)] = None
    max_token_rate: Annotated[float | None, knob("Output tokens are paced to this.", "1/s", ge=0)] = None
    max_in_flight: Annotated[int, knob("Requests beyond this get a 429.", "requests", ge=1, le=4096)] = 1024


class GatewayKnobs(Knobs):
    """The gateway's whole configuration. A class that is not named here is served as `default`."""

    routing: Annotated[Routing, knob("How a worker is chosen; prefix weighs cached prefixes and load.")] = "prefix"
    peer_fetch: Annotated[bool, knob("A worker may pull a cached prefix from another.")] = True
    classes: dict[str, Admission] = {}

    def of(self, traffic_class: str) -> Admission:
        return self.classes.get(traffic_class) or self.classes.get(DEFAULT_CLASS) or _PLAIN_ADMISSION


_PLAIN_CLASS = ClassKnobs()
_PLAIN_ADMISSION = Admission()
