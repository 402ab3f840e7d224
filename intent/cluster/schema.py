"""What exists: the model, the workers, the links, and how far the planner may go."""

import hashlib
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from intent.cluster.replicas import Replicas
from intent.errors import InputError, quoted
from intent.fields import ClassName, Name, Spec, one_of, with_unit
from intent.schema import read_port
from intent.units import parse_bandwidth, parse_size

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Role = Literal["both", "prefill", "decode", "spare"]
Runtime = Literal["local", "ray"]
Engine = Literal["embedded", "llama.cpp", "vllm", "sglang"]
Routing = Literal["prefix", "least-loaded", "round-robin"]
Mode = Literal["auto", "advise", "frozen"]
_OF_EMBEDDED = ("threads", "netns", "kv_address", "device_tier_bytes", "max_host_tier_bytes", "max_disk_tier_bytes")
_OF_EXTERNAL = ("api_key_env", "max_running", "token_budget", "kv_ports")


def _shaped(pattern: str, complaint: str, lower: bool = False) -> AfterValidator:
    def check(written: str) -> str:
        if not re.fullmatch(pattern, written.lower() if lower else written, re.A):
            raise InputError(f"{quoted(written)} {complaint}")
        return written.lower() if lower else written

    return AfterValidator(check)


def http_url(written: str) -> str:
    try:
        parts = urlsplit(written)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError("this is not an HTTP URL; write it like http://127.0.0.1:8080")
    return written


def _origin(written: str) -> str:
    """As a browser sends it: in lower case, with no slash and no default port."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", written.lower().removesuffix("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", origin, re.A):
        raise InputError(f"{quoted(written)} is not an origin; write it like https://chat.example.com, with no path")
    return origin


def _variable(written: str) -> str:
    # The value is not quoted: a common slip is to paste the secret itself.
    if not re.fullmatch(r"[A-Za-z_]\w*", written, re.A) or written.startswith(("spk_", "spt_")):
        raise InputError("this must name an environment variable, not hold the key")
    return written


def _digest(written: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", written):
        raise InputError("sha256 must be 64 hexadecimal digits: the digest of the key, not the key")
    if written.lower() == hashlib.sha256().hexdigest():
        raise InputError("that is the digest of an empty key; check the command that made it")
    return written.lower()


def _address(written: str) -> str:
    found = re.fullmatch(r"(?:\w[\w.-]*|\[[0-9a-fA-F:]+\]):(\d{1,5})", written, re.A)
    if not found or not 1 <= int(found[1]) <= 65535:
        raise InputError(f"{quoted(written)} is not an address; write it like 10.0.0.2:7100")
    return written


def _ports(written: Any) -> list[str]:
    return [str(read_port(each)) for each in (written if isinstance(written, list | tuple) else [written])]


Size = Annotated[int, with_unit(parse_size), Field(ge=0)]
Url = Annotated[str, AfterValidator(http_url)]
Device = Annotated[str, _shaped(r"auto|cpu|cuda(:\d+)?", "is not a device; use auto, cpu, cuda or cuda:N", lower=True)]
Interface = Annotated[str, _shaped(r"\w[\w.-]{0,14}", "is not an interface; use a name that `ip link` lists")]
Namespace = Annotated[str, _shaped(r"[\w/][\w./-]{0,254}", "is not a network namespace; give its name or its path")]
Node = Annotated[
    str, _shaped(r"[\w:][\w.:-]{0,252}", "is not a node; give its IP address or its host name", lower=True)
]
Variable = Annotated[str, AfterValidator(_variable)]
ModelName = Annotated[str, _shaped(r"[^\s\x00-][^\x00-\x1f]{0,1023}", "is not a model; give a hub name or a path")]


class WorkerSpec(Spec):
    """An embedded worker, or an engine that already runs at `url`."""

    name: Name
    role: Annotated[Role, one_of(Role, "role")] = "both"
    device: Device = "auto"
    engine: Annotated[Engine, one_of(Engine, "engine")] = "embedded"
    url: Url | None = None
    threads: int | None = Field(default=None, ge=1, le=1024)
    node: Node | None = None
    netns: Namespace | None = None
    kv_address: Annotated[str, AfterValidator(_address)] | None = None
    device_tier_bytes: Annotated[int, with_unit(parse_size), Field(gt=0)] | None = Field(None, alias="deviceTier")
    max_host_tier_bytes: Size | None = Field(None, alias="maxHostTier")
    max_disk_tier_bytes: Size = Field(0, alias="maxDiskTier")
    api_key_env: Variable | None = None
    max_running: int | None = Field(default=None, ge=1, le=4096)
    token_budget: int | None = Field(default=None, ge=1, le=2**20)
    kv_ports: Annotated[tuple[str, ...], BeforeValidator(_ports), Field(max_length=16)] = ()

    @model_validator(mode="after")
    def _url_goes_with_engine(self) -> Self:
        if self.engine != "embedded" and not self.url:
            raise InputError(f"worker {self.name} runs {self.engine} and has no url; say where it listens")
        if self.engine == "embedded" and self.url:
            raise InputError(f"worker {self.name} has a url and no engine; add engine: llama.cpp, vllm or sglang")
        return self

    @model_validator(mode="after")
    def _keys_suit_the_engine(self) -> Self:
        embedded = self.engine == "embedded"
        for name in _OF_EXTERNAL if embedded else _OF_EMBEDDED:
            if getattr(self, name):
                key, kind = type(self).model_fields[name].alias, "an external" if embedded else "an embedded"
                raise InputError(f"worker {self.name} has {key}, which only {kind} worker takes; leave it out")
        if not embedded and self.role in ("prefill", "decode"):
            raise InputError(f"worker {self.name} cannot have a role; give the url of the proxy that joins both phases")
        if self.url and ((parts := urlsplit(self.url)).username is not None or parts.query or parts.fragment):
            raise InputError(
                f"the url of worker {self.name} may hold no user, password or query; a key goes in apiKeyEnv"
            )
        return self


class LinkSpec(Spec):
    """An interface that Setpoint may shape."""

    name: Name
    interface: Interface
    capacity_bit_s: Annotated[int, with_unit(lambda text: round(parse_bandwidth(text)))] = Field(alias="capacity", gt=0)
    node: Node | None = None
    netns: Namespace | None = None
    take_over: bool = False
    ingress: bool = False

    @property
    def stated_name(self) -> str:
        return self.name.partition("@")[0]

    def on(self, node: str) -> "LinkSpec":
        """On Ray, a link that names no node stands for one link on each."""
        return self.model_copy(update={"node": node, "name": self.name if self.node else f"{self.name}@{node}"})

    def is_meant_by(self, name: str | None) -> bool:
        """An intent that names no link is about all."""
        return name in (None, self.stated_name)


class PlannerSpec(Spec):
    """The planner's freedom, and the language model that it asks."""

    mode: Annotated[Mode, one_of(Mode, "mode")] = "auto"
    model: ModelName | None = None
    endpoint: Url | None = None
    api_key_env: Variable | None = None

    @model_validator(mode="after")
    def _endpoint_is_complete(self) -> Self:
        if self.endpoint and not self.model:
            raise InputError("the planner has an endpoint and no model; name the model to ask there")
        if self.api_key_env and not self.endpoint:
            raise InputError("the planner has apiKeyEnv and no endpoint; add the endpoint")
        return self


class ApiKeySpec(Spec):
    """An inference key, and the class of the requests that carry it."""

    traffic_class: ClassName = Field(alias="class")
    key_env: Variable | None = None
    sha256: Annotated[str, AfterValidator(_digest)] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.key_env) == bool(self.sha256):
            raise InputError("an API key takes either keyEnv or sha256")
        return self


class WebhookSpec(Spec):
    """Where changes of an intent's state are posted."""

    url: Url | None = None
    url_env: Variable | None = None
    secret_env: Variable | None = None

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        if bool(self.url) == bool(self.url_env):
            raise InputError("a webhook takes either url or urlEnv")
        return self


class Cluster(Spec):
    """The default is one embedded worker and no link."""

    model: ModelName = DEFAULT_MODEL
    runtime: Annotated[Runtime, one_of(Runtime, "runtime")] = "local"
    cost_per_hour: float = Field(default=0.0, ge=0)
    workers: tuple[WorkerSpec, ...] = Field(default=(WorkerSpec(name="w0"),), max_length=64)
    links: tuple[LinkSpec, ...] = Field(default=(), max_length=64)
    replicas: Replicas = Replicas()
    api_keys: tuple[ApiKeySpec, ...] = Field(default=(), max_length=1000)
    webhooks: tuple[WebhookSpec, ...] = Field(default=(), max_length=16)
    planner: PlannerSpec = PlannerSpec()
    pin: dict[str, Any] = Field(default_factory=dict)
    quality_text: Path | None = None
    disk_tier_path: Path | None = None
    routing: Annotated[Routing, one_of(Routing, "routing")] = "prefix"
    peer_fetch: bool = True
    record_trace: Path | None = None
    cors_origins: tuple[Annotated[str, AfterValidator(_origin)], ...] = Field(default=(), max_length=64)

    @property
    def embedded(self) -> list[WorkerSpec]:
        return [worker for worker in self.workers if worker.engine == "embedded"]

    @property
    def external(self) -> list[WorkerSpec]:
        return [worker for worker in self.workers if worker.engine != "embedded"]

    @property
    def external_kv_ports(self) -> list[tuple[int, int]]:
        """The first and the last of each range."""
        ranges = (ports.split("-") for worker in self.workers for ports in worker.kv_ports)
        return sorted({(int(ends[0]), int(ends[-1])) for ends in ranges})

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

    @field_validator("workers")
    @classmethod
    def _workers_can_serve(cls, workers: tuple[WorkerSpec, ...]) -> tuple[WorkerSpec, ...]:
        _distinct("two workers are named", [worker.name for worker in workers])
        _distinct("two workers listen on", [worker.kv_address for worker in workers if worker.kv_address])
        _distinct(
            "two workers are at", [worker.url.rstrip("/").removesuffix("/v1") for worker in workers if worker.url]
        )
        roles = {worker.role for worker in workers}
        for present, needed in (("prefill", "decode"), ("decode", "prefill")):
            if present in roles and needed not in roles:
                raise InputError(f"there is a {present} worker and no {needed} worker; add one, or use role: both")
        return workers

    @field_validator("links")
    @classmethod
    def _links_are_distinct(cls, links: tuple[LinkSpec, ...]) -> tuple[LinkSpec, ...]:
        _distinct("two links are named", [link.name for link in links])
        places = (f" in {link.netns}" if link.netns else f" on {link.node}" if link.node else "" for link in links)
        _distinct("two links use", [link.interface + place for link, place in zip(links, places, strict=True)])
        return links


def _distinct(complaint: str, values: list[str]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{complaint} {quoted(value)}; give each its own")
