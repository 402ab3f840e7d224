"""What each class got over a stretch of time, as the API, the CLI and the console see it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from intent.status import State

Cause = Literal["lost", "paused", "stopped", "restored"]
CAUSES: dict[Cause, str] = {
    "lost": "the gateway was lost",
    "paused": "the gateway was paused",
    "stopped": "Setpoint was stopped",
    "restored": "nothing is known between a backup and its restore",
}


class ObjectiveReport(BaseModel):
    """One objective of a stored intent, judged over the report's whole range."""

    intent: str
    metric: str
    stat: str | None
    op: Literal["<=", ">="]
    value: float
    period: str | None = Field(default=None, exclude_if=lambda period: period is None)
    observed: float | None
    samples: int
    state: State
    attainment: float | None  # the share of samples that were good; null for a rate, a size or a cost
    error_budget: float | None  # of the misses that the range allows: 1 is all left, below 0 is overspent
    attainments: list[float | None] = []  # in each step


class ClassReport(BaseModel):
    """Requests count when they end."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    traffic_class: str = Field(alias="class")
    requests: int
    failed: int  # by a fault of ours, or shed for load
    limited: int  # refused by a cap that an intent states
    abandoned: int  # by their clients; their waits count in the latencies
    estimated: int  # those that outages are taken to have failed; in the objectives, and in no count above
    objectives: list[ObjectiveReport]
    requests_by_step: list[int]


class Outage(BaseModel):
    """A time in which the gateway saw nothing."""

    start: datetime
    end: datetime
    seconds: float
    cause: Cause
    charged: bool  # to error budgets: a pause by the waits that were measured, a loss by the two counts below
    cut: dict[str, int] = {}  # by class, the open requests that count as failed
    estimated: dict[str, int] = {}  # by class, the requests that would have come at its recent rate


class PlanNote(BaseModel):
    """A plan that was made in the range."""

    id: int
    created_at: datetime
    trigger: str
    proposed_by: str
    outcome: str
    rationale: str


class Report(BaseModel):
    """`since` and `until` are those that were asked for, widened to the edges of the record's buckets."""

    since: datetime
    until: datetime
    step_s: int
    steps: list[datetime]  # when each begins; the first and the last may be shorter
    classes: list[ClassReport]
    outages: list[Outage]
    plans: list[PlanNote] = []
