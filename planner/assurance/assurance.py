"""Judges every intent once a second, and remembers how each objective went."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from intent.objective import Objective
from intent.schema import Intent
from intent.status import IntentStatus, ObjectiveStatus, Point, Series, State
from planner.assurance.judge import Limit, judge_intent, judge_objective, latest_reading, state_of
from planner.assurance.metrics import Metrics, Reports
from planner.assurance.reach import proven_limit
from planner.assurance.readings import Reading, read
from planner.desired import Desired
from planner.kv import curves, sizing
from planner.kv.accounts import Accounts
from planner.loop.situation import Goal, observe_twin
from planner.twin.twin import Twin

POINTS_KEPT = 600
RECENT_S = 12.0  # just long enough for ten samples at one request a second
CHANGES_KEPT = 8
YOUNG_S = 25.0
RECOVERY_S = 10.0  # after a rollback, for its pause and for the backlog that the plan left
STRAY = 2.0  # beyond this multiple of its target, even one request is cause enough


class _Sample(NamedTuple):
    """A Point, in a fifth of its memory: a thousand intents keep a million of them."""

    at: datetime
    observed: float | None
    recent: float | None
    state: State


class Assurance:
    def __init__(self, now: float) -> None:
        self.metrics = Metrics(now)
        self.accounts = Accounts()
        self.unreached: dict[Goal, Limit] = {}  # what the last round of planning could not mend
        self._below_floor: dict[tuple[str, Objective], Limit] = {}
        self._beyond_cache: dict[tuple[str, Objective], Limit] = {}  # still pursued, as far as that goes
        self._twin: tuple[Desired, Twin] | None = None
        self._changes: deque[float] = deque(maxlen=CHANGES_KEPT)
        self._restored: set[Goal] = set()
        self._points: defaultdict[tuple[str, Objective], deque[_Sample]] = defaultdict(
            lambda: deque(maxlen=POINTS_KEPT)
        )

    def observe(self, now: float, reports: Reports, desired: Desired) -> None:
        self._twin = None
        self.accounts.add(reports)
        self.metrics.add(now, reports, max((each.intent.window_s for each in desired.stored.values()), default=0))

    def configuration_changed(self, now: float) -> None:
        self._changes.append(now)
        self._restored = set()

    def restored(self, goals: Iterable[Goal]) -> None:
        """The latest change put back settings under which these goals held, so their misses so far are the plan's."""
        self._restored = set(goals)

    @property
    def recovering(self) -> set[Goal]:
        return self._restored if self.metrics.now < self.changed_at + RECOVERY_S else set()

    @property
    def changed_at(self) -> float:
        """When the configuration last changed, or watching began."""
        return self._changes[-1] if self._changes else self.metrics.started_at

    def twin(self, desired: Desired) -> Twin:
        if self._twin is None or self._twin[0] is not desired:
            self._twin = desired, observe_twin(desired.site, self.metrics, desired.intents, desired.configuration)
        return self._twin[1]

    def reading(self, desired: Desired, intent: Intent, objective: Objective) -> Reading:
        return latest_reading(desired.site, self.metrics, intent, objective, self._changes)

    def recent(self, desired: Desired, intent: Intent, objective: Objective) -> Reading:
        return read(desired.site, self.metrics, intent, objective, self.metrics.now - RECENT_S)

    def within_reach(self, desired: Desired) -> dict[Goal, Reading]:
        """A target below the idle floor is not pursued: that would only take from the others."""
        return {
            goal: self.reading(desired, goal.intent, goal.objective)
            for goal in desired.goals
            if (goal.intent.traffic_class, goal.objective) not in self._below_floor
        }

    def to_plan_by(self, desired: Desired) -> tuple[dict[Goal, Reading], list[Goal]]:
        """The readings, and the goals that are still missed.

        Misses that have stopped stay in the window for a while. They are no cause for a change, so they are blanked.
        """
        readings, missed = self.within_reach(desired), []
        for goal, reading in readings.items():
            if state_of(goal.objective, reading) != "violated":
                continue
            recent = self.recent(desired, goal.intent, goal.objective)
            stopped = state_of(goal.objective, recent) == "met" or self._is_undone(desired, goal)
            if stopped or self._may_be_chance(goal, reading):
                readings[goal] = Reading()
            else:
                missed.append(goal)
        return readings, missed

    def _is_undone(self, desired: Desired, goal: Goal) -> bool:
        if goal in self.recovering:
            return True
        since = self.changed_at + RECOVERY_S
        if goal not in self._restored or since <= self.metrics.now - goal.intent.window_s:
            return False
        reading = read(desired.site, self.metrics, goal.intent, goal.objective, since)
        return state_of(goal.objective, reading) != "violated"

    def _may_be_chance(self, goal: Goal, reading: Reading) -> bool:
        """Just after a change, a high percentile is the worst of a few samples. Acting on one stray request would
        cut the window again, and so tighten without end."""
        percent, young = goal.objective.percent, self._changes and self.metrics.now - self._changes[-1] < YOUNG_S
        is_the_worst = percent is not None and reading.samples * (100 - percent) < 100
        return bool(young) and is_the_worst and (reading.value or 0) < STRAY * goal.objective.value

    def judge(self, desired: Desired, faults: Mapping[str, str]) -> list[IntentStatus]:
        self._find_floors(desired)
        for goal in list(self.unreached):
            if state_of(goal.objective, self.reading(desired, goal.intent, goal.objective)) != "violated":
                del self.unreached[goal]
        limits = {(goal.intent.traffic_class, goal.objective): limit for goal, limit in self.unreached.items()}
        limits = {key: limit for key, limit in limits.items() if key[1].metric != "cache_hit_rate"}
        limits |= self._beyond_cache | self._below_floor
        statuses = []
        for name, (intent, generation) in sorted(desired.stored.items()):
            active = name in desired.active
            objectives = [
                judge_objective(own, self.reading(desired, intent, own), limits.get((intent.traffic_class, own)))
                if active
                else ObjectiveStatus(**own.model_dump(), reason="outside its schedule")
                for own in intent.objectives
            ]
            statuses.append(judge_intent(intent, generation, objectives, active, faults))
        return statuses

    def _find_floors(self, desired: Desired) -> None:
        site, intents, configuration = desired.site, desired.intents, desired.configuration
        twin = self.twin(desired)
        sets, slowdown = twin.working_sets, min(twin.slowdowns.values(), default=1)
        cheapest = curves.with_tiers(site, None, sets, twin.demands)  # with all that a cache could spare
        self._below_floor, self._beyond_cache = {}, {}
        for name in desired.active:
            intent = desired.stored[name].intent
            for objective in intent.objectives:
                key = intent.traffic_class, objective
                if limit := proven_limit(desired, *key, cheapest.get(intent.traffic_class), slowdown):
                    self._below_floor[key] = limit
                elif limit := sizing.out_of_reach(site, intents, configuration, sets, *key):
                    # The reading may be of a later, better part of the window.
                    observed = self.reading(desired, intent, objective).value or 0
                    self._beyond_cache[key] = replace(limit, achievable=max(limit.achievable, observed))

    def plot(self, at: datetime, desired: Desired, statuses: list[IntentStatus]) -> None:
        """Add a point to each objective's series."""
        kept = set()
        for status in statuses:
            intent = desired.stored[status.name].intent
            for objective, judged in zip(intent.objectives, status.objectives, strict=True):
                recent = judge_objective(objective, self.recent(desired, intent, objective), None).observed
                kept.add((intent.name, objective))
                self._points[intent.name, objective].append(_Sample(at, judged.observed, recent, judged.state))
        for gone in self._points.keys() - kept:
            del self._points[gone]

    def series(self, seconds: int, names: Collection[str] = ()) -> list[Series]:
        return [
            Series(
                intent=name,
                **objective.model_dump(),
                points=[Point(**each._asdict()) for each in list(points)[-seconds:]],
            )
            for (name, objective), points in list(self._points.items())
            if not names or name in names
        ]
