"""The one way in which plans come about: a proposer says when it has work, and that work runs off the control lock."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from planner.assurance.assurance import Assurance
from planner.assurance.evidence import RECENT_S, USUAL_S
from planner.assurance.judge import Limit
from planner.diagnosis.case import CaseReader
from planner.model.clock import Clock
from planner.model.desired import Desired
from planner.model.goal import Goal
from planner.model.plan import Plan
from planner.model.store import Records
from planner.propose.scoring import Pause
from planner.propose.situation import Situation

PLANS_RECALLED = 200


@dataclass(frozen=True)
class Proposal:
    plan: Plan | None = None
    unreached: dict[Goal, Limit] | None = field(default_factory=dict)  # None from a job that pursued no goal
    stuck: str | None = None  # why there is no plan, though something is wrong
    has_more: bool = False  # other models' pools have not been looked at yet


@dataclass(frozen=True)
class PlanningJob:
    run: Callable[[Pause], Proposal]  # on another thread, so it must read nothing that the control loop changes
    is_optimizing: bool = False  # then it is throttled, and cancelled as soon as a goal is missed


class Observation:
    """What the control loop knows at one tick. It is live, so only that loop's thread may read it."""

    def __init__(self, assurance: Assurance, desired: Desired, records: Records, clock: Clock) -> None:
        self.desired, self.metrics, self.evidence = desired, assurance.metrics, assurance.evidence
        self.now, self.at = clock.monotonic(), clock.now()
        self.twin = assurance.twin(desired)
        self.readings, self.missed = assurance.planning_readings(desired)
        self._records, self._record = records, assurance.record

    def situation(self) -> Situation:
        """A snapshot, for a job."""
        desired, history = self.desired, self._records.chosen_plans(PLANS_RECALLED)[::-1]
        steps = self.evidence.steps(desired.configuration)
        cases = CaseReader(self._record, desired.site, desired.intents, self.metrics, (RECENT_S, USUAL_S))
        return Situation(
            desired.intents, self.readings, desired.stated, desired.tuning, self.twin, steps, history, cases
        )


class Proposer(Protocol):
    def poll(self, seen: Observation) -> PlanningJob | None:
        """Called under the control lock, at most once a second, while nothing is in flight. It must be quick."""
        ...
