"""How an intent is doing, as the API reports it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from intent.objective import Bound
from intent.vocabulary import traffic_label

State = Literal["met", "violated", "unknown", "infeasible"]
NO_REMEDY = "no remedy found"  # in the reason of a violated objective, once the planner has searched in vain


class ObjectiveStatus(Bound):
    """A canonical objective, and what was measured against it."""

    observed: float | None = None
    samples: int = 0
    samples_needed: int = Field(default=0, exclude_if=lambda value: value <= 0)  # more, before it can be judged
    state: State = "unknown"
    reason: str = ""
    error_budget: float | None = None  # of the misses that the window allows: 1 is all left, below 0 is overspent
    recovering: bool = False  # it is violated over its window, and holds since the latest change
    achievable: float | None = Field(default=None, exclude_if=lambda value: value is None)


class Condition(BaseModel):
    """As in Kubernetes: one aspect of an intent's health."""

    type: Literal["Active", "Applied", "Met"]
    status: Literal["True", "False", "Unknown"]
    message: str = ""


class IntentStatus(BaseModel):
    """A canonical intent, and its state."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    traffic_class: str = Field(alias="class")
    priority: str
    per: str = Field(default="class", exclude_if=lambda per: per == "class")
    model: str | None = Field(default=None, exclude_if=lambda value: value is None)
    match: dict[str, int | str] | None
    when: str | None
    otherwise: str = Field(default="serve", exclude_if=lambda value: value == "serve")
    objectives: list[ObjectiveStatus]
    state: State
    reason: str
    generation: int
    observed_generation: int = Field(alias="observedGeneration")
    conditions: list[Condition]

    @property
    def traffic(self) -> str:
        return traffic_label(self.traffic_class, self.model)

    @property
    def holds_now(self) -> bool:
        """It is met, or will be once the misses from before the latest change have left the window."""
        recovering = self.state == "violated" and all(
            each.state == "met" or each.recovering for each in self.objectives
        )
        return self.state == "met" or recovering

    @property
    def standing(self) -> State | Literal["recovering"]:
        return "recovering" if self.state == "violated" and self.holds_now else self.state


class Status(BaseModel):
    """Every intent, and what an operator should know beside them."""

    intents: list[IntentStatus]
    unclaimed: list[str] = []
    mode: str = "auto"
    planner: str = ""  # what the planner is doing now
    notes: list[str] = []
    inference_port: int = 8000  # on the same host; `replay` finds the gateway by it


class Point(BaseModel):
    """An objective at one moment. `observed` is over its window, and `recent` over the last few seconds."""

    at: datetime
    observed: float | None
    recent: float | None
    state: State


class Series(Bound):
    """An objective's last minutes, a point a second."""

    intent: str
    points: list[Point]
