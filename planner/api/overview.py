"""Workers, links, events and callers, as the API reports them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, JsonValue

AccessRole = Literal["viewer", "operator", "admin"]


class Tier(BaseModel):
    """One level of a worker's KV cache."""

    name: str
    size_bytes: int
    used_bytes: int | None  # with cached blocks, as in `usage`
    held_bytes: int | None = None  # on the device: of those, what requests hold


class WorkerClass(BaseModel):
    """One class on one worker."""

    name: str
    priority: int
    running: int
    waiting: int
    kv_bytes: int
    busy: float  # the share of the time that the worker spent on it


class Advice(BaseModel):
    """What the twin expects of a restart of an external worker with other flags."""

    worker: str
    settings: dict[str, int]  # by knob
    flags: list[str]
    present: dict[str, float]  # in base units, by "CLASS METRIC [STAT]", and as "tokens a second"
    predicted: dict[str, float]
    text: str


class External(BaseModel):
    """Of a worker that is reached by URL. Its own metrics include requests that bypass the gateway."""

    url: str
    model: str
    fault: str | None  # why it is out
    knobs: list[str]  # of each class, which change live
    restart_knobs: dict[str, str]  # the flags for each
    assumed: list[str]  # of `max_running` and `token_budget`, those that nobody has stated
    running: int | None
    waiting: int | None
    kv_used: float | None
    hit_rate: float | None
    advice: Advice | None


class Launch(BaseModel):
    """One worker's knobs as another engine's flags."""

    worker: str
    flags: list[str]
    notes: list[str]  # what no flag can say


class Export(BaseModel):
    engine: str
    plan: int | None  # None: what is in force
    workers: list[Launch]


class Worker(BaseModel):
    """Rates and means are over the last ten seconds, the hit rate over a minute. They are null with no samples."""

    name: str
    role: str
    device: str
    backend: str
    up: bool
    running: int
    waiting: int
    max_running: int
    token_budget: int
    step_tokens: float | None
    step_s: float | None
    tokens_per_s: float
    busy: float
    formats: dict[str, JsonValue]
    quality_loss: float | None  # null for an external worker
    memory_bytes: int | None
    tiers: list[Tier]
    hit_rate: float | None
    preemptions: int
    classes: list[WorkerClass]
    external: External | None = None
    node: str | None = None  # on Ray
    model: str | None = None  # if the cluster has several

    @property
    def is_stopped_spare(self) -> bool:
        """A spare that does not run is as it should be."""
        return self.role == "spare" and not self.up


class Queue(BaseModel):
    """One class on a link. Rates and drops are over the last five seconds."""

    name: str
    priority: int
    level: int  # idle bandwidth is lent to level 0 first
    guarantee_bit_s: int  # as stated or planned
    assured_bit_s: int  # as enforced: at least a minimum share, and scaled down on a slow path
    ceiling_bit_s: int
    sent_bit_s: float
    dropped_packets: int
    loss: float | None
    backlog_bytes: int
    delay_s: float | None  # the longest that was sampled


class Link(BaseModel):
    """The root of a link's tree, and its queues, highest priority first."""

    name: str
    interface: str
    up: bool
    fault: str | None
    capacity_bit_s: int
    rate_bit_s: int  # what it is shaped to now
    path_bit_s: int | None  # what the path delivers, while that is known to be less
    sent_bit_s: float
    classes: list[Queue]


class Event(BaseModel):
    id: int
    at: datetime
    kind: str  # intent, plan, planner, cluster, link, process, outage or webhook
    message: str


class Identity(BaseModel):
    """Whose token a request carried."""

    name: str
    role: AccessRole
