"""Judges every intent once a second, by the record, and remembers how each objective went."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from engine.reports import traffic_name
from intent.objective import Objective
from intent.status import IntentStatus, ObjectiveStatus, Point, Series, State
from intent.vocabulary import LATENCY_METRICS
from planner.assurance import cache_sizing
from planner.assurance.calibration import observe_twin
from planner.assurance.evidence import Evidence
from planner.assurance.judge import Limit, judge_intent, judge_objective, state_of
from planner.assurance.reach import proven_limit
from planner.metrics.readings import MetricReading, read, unseen
from planner.metrics.recent import MOST_KEPT_S, Metrics, Reports
from planner.model.desired import Desired
from planner.model.goal import Goal
from planner.model.site import Site
from planner.record import spans
from planner.record.archive import Gap
from planner.record.record import Record
from planner.twin import hit_curves
from planner.twin.twin import Twin

POINTS_KEPT = 600
_ONE_REPORT_S = 0.001  # the gateway must have answered the last round


class _Sample(NamedTuple):
    """A Point, in a fifth of its memory: a thousand intents keep a million of them."""

    at: datetime
    observed: float | None
    recent: float | None
    state: State


class Assurance:
    def __init__(self, now: float, record: Record) -> None:
        self.record, self.metrics = record, Metrics(now)
        self.evidence = Evidence(self.metrics)
        self.unreached: dict[Goal, Limit] = {}  # what the last round of planning could not repair
        self._infeasible: dict[tuple[str, Objective], Limit] = {}
        self._beyond_cache: dict[tuple[str, Objective], Limit] = {}  # still pursued, as far as that goes
        self._twin: tuple[Desired, Twin] | None = None
        self._points: defaultdict[tuple[str, Objective], deque[_Sample]] = defaultdict(
            lambda: deque(maxlen=POINTS_KEPT)
        )

    def observe(self, now: float, reports: Reports, desired: Desired) -> list[Gap]:
        """Returns the outages that have just ended."""
        self._twin = None
        self.metrics.add(now, reports, max((each.intent.window_s for each in desired.stored.values()), default=0))
        self.evidence.note_prompts(reports.workers.values())
        ended = self.record.add(desired.site, reports)
        if ended:
            self.evidence.recovered(now)
        return ended

    def twin(self, desired: Desired) -> Twin:
        if self._twin is None or self._twin[0] is not desired:
            self._twin = desired, observe_twin(desired.site, self.metrics, desired.intents, desired.configuration)
        return self._twin[1]

    def feasible_readings(self, desired: Desired) -> dict[Goal, MetricReading]:
        """A target that is proven out of reach is not pursued: that would only take from the others."""
        return {
            goal: self.evidence.reading(desired.site, goal)
            for goal in desired.goals
            if (goal.intent.traffic, goal.objective) not in self._infeasible
        }

    def planning_readings(self, desired: Desired) -> tuple[dict[Goal, MetricReading], list[Goal]]:
        return self.evidence.planning_readings(desired.site, self.feasible_readings(desired))

    def judge(self, desired: Desired, faults: Mapping[str, str]) -> list[IntentStatus]:
        self._find_limits(desired)
        for goal in list(self.unreached):
            if state_of(goal.objective, self.evidence.reading(desired.site, goal)) != "violated":
                del self.unreached[goal]
        limits = {(goal.intent.traffic, goal.objective): limit for goal, limit in self.unreached.items()}
        limits = {key: limit for key, limit in limits.items() if key[1].metric != "cache_hit_rate"}
        limits |= self._beyond_cache | self._infeasible
        statuses = []
        for name, (intent, generation) in sorted(desired.stored.items()):
            active = name in desired.active
            objectives = [
                self._status(desired.site, Goal(intent, own), limits.get((intent.traffic, own)))
                if active
                else ObjectiveStatus(**own.model_dump(), reason="outside its schedule")
                for own in intent.objectives
            ]
            statuses.append(judge_intent(intent, generation, objectives, active, faults))
        return statuses

    def _status(self, site: Site, goal: Goal, limit: Limit | None) -> ObjectiveStatus:
        reading = self._recorded(site, goal, goal.intent.window_s)
        if reading.excused and goal.objective.op == ">=":  # idle hours must not excuse a floor that is missed now
            present = self.evidence.reading(site, goal)
            reading = present if state_of(goal.objective, present) == "violated" else reading
        recovering = state_of(goal.objective, reading) == "violated" and self._holds_since_the_change(site, goal)
        return judge_objective(goal.objective, reading, limit, recovering)

    def _recorded(self, site: Site, goal: Goal, seconds: float) -> MetricReading:
        """What cannot be seen now is never met. What has been missed stays missed."""
        reading = read(site, self.record.window(seconds), goal.intent, goal.objective, self.metrics)
        note = unseen(site, self.metrics, goal.intent, goal.objective, _ONE_REPORT_S)
        return MetricReading(note=note) if note and state_of(goal.objective, reading) != "violated" else reading

    def _holds_since_the_change(self, site: Site, goal: Goal) -> bool:
        window_s, unchanged_s = goal.intent.window_s, self.evidence.unchanged_s
        if MOST_KEPT_S <= unchanged_s < window_s:
            reading = self._recorded(site, goal, unchanged_s - spans.finest(unchanged_s))  # no bucket from before it
        else:
            reading = self.evidence.since_a_change(site, goal, min(window_s, MOST_KEPT_S)) or MetricReading()
        is_missed_again = state_of(goal.objective, self.evidence.reading(site, goal)) == "violated"
        return state_of(goal.objective, reading) == "met" and not is_missed_again

    def _find_limits(self, desired: Desired) -> None:
        whole = self.twin(desired)
        self._infeasible, self._beyond_cache = {}, {}
        goals: defaultdict[str | None, list[Goal]] = defaultdict(list)
        for intent in desired.active_intents:
            for goal in (Goal(intent, objective) for objective in intent.objectives):
                goals[_deciding_model(whole, goal)].append(goal)
        for model, own in goals.items():
            if model is None:
                self._find_limits_of(own, desired, whole)
            elif model in desired.pools:
                self._find_limits_of(own, desired.pools[model], whole.of_pool(model))

    def _find_limits_of(self, goals: list[Goal], desired: Desired, twin: Twin) -> None:
        site, intents, configuration = desired.site, desired.intents, desired.configuration
        sets, slowdown = {} if site.has_several_models else twin.working_sets, min(twin.slowdowns.values(), default=1)
        cheapest = hit_curves.with_tiers(site, None, sets, twin.demands)  # with all that a cache could spare
        for goal in goals:
            name, objective = goal.intent.traffic_class, goal.objective
            if limit := proven_limit(desired, name, objective, cheapest.get(name), slowdown):
                self._infeasible[goal.intent.traffic, objective] = limit
            elif (
                sets
                and self.evidence.shows_reuse(goal.intent)
                and (limit := cache_sizing.out_of_reach(site, intents, configuration, sets, name, objective))
            ):
                self._beyond_cache[goal.intent.traffic, objective] = limit

    def plot(self, at: datetime, desired: Desired, statuses: list[IntentStatus]) -> None:
        """Add a point to each objective's series."""
        kept = set()
        for status in statuses:
            intent = desired.stored[status.name].intent
            for objective, judged in zip(intent.objectives, status.objectives, strict=True):
                value = self.evidence.recent(desired.site, Goal(intent, objective)).value
                recent = None if value == math.inf else value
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


def _deciding_model(twin: Twin, goal: Goal) -> str | None:
    """The one model whose pool decides whether the goal is within reach. None if the whole cluster does."""
    if goal.intent.model or goal.objective.metric not in (*LATENCY_METRICS, "cache_hit_rate"):
        return goal.intent.model
    used = [model for model in twin.site.pools if traffic_name(goal.intent.traffic_class, model) in twin.demands]
    return used[0] if len(used) == 1 else None
