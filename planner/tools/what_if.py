"""Answers a what-if on the twin. The range comes from runs that differ in what the twin cannot know exactly."""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean, median, pstdev
from typing import NamedTuple

from engine.reports import RequestShape, class_of, model_of, traffic_name
from intent.errors import InputError, quoted, suggest
from intent.objective import Objective
from intent.vocabulary import LATENCY_METRICS
from planner.api import questions as q
from planner.assurance.assurance import Assurance
from planner.assurance.calibration import observe_twin
from planner.metrics.readings import MetricReading
from planner.model.desired import Desired
from planner.model.goal import Goal
from planner.model.stated import cap, serving
from planner.tools.knobs import settings_of
from planner.twin.twin import Forecast, Twin
from planner.twin.variations import redrawn, with_workers
from planner.twin.workload import Demand

OBSERVED_S = 120.0  # of recent traffic
BUDGET_S = 20.0  # no further run of the twin begins after this
REQUESTS_A_RUN, SHORTEST_S, LONGEST_S = 400, 5, 120
MOST_TOKENS_PER_S = 2_000_000  # of prompts; a run holds those of SHORTEST_S such seconds in memory, at most
SPEED_DOUBT = 0.08  # of a step's time, under a load that was not seen
MODEL_DOUBT = 1.25  # for all that the twin leaves out; a range reaches at least this factor to each side
MOST_CORRECTION = 2.0
_LEANS = (0, 1, -1, 0.5, -0.5)  # of each run, in doubts: towards slower steps and more load
_KEEPING_UP = 0.8  # the share of its arrivals that a class completes in a run, if its queue is not growing


class Present(NamedTuple):
    desired: Desired
    twin: Twin
    readings: Mapping[Goal, MetricReading]

    @classmethod
    def of(cls, assurance: Assurance, in_force: Desired) -> "Present":
        """A snapshot. Take it under the control lock."""
        twin = observe_twin(in_force.site, assurance.metrics, in_force.intents, in_force.configuration, OBSERVED_S)
        return cls(in_force, twin, assurance.feasible_readings(in_force))


class _ScaledDemand(NamedTuple):
    demand: Demand
    factor: float = 1.0
    doubt: float = 0.0  # the relative error of its measured rate

    @property
    def rate(self) -> float:
        """A client that waits for each answer counts as a request a second."""
        return (self.demand.rate + self.demand.clients) * self.factor

    @property
    def tokens_per_s(self) -> float:
        return self.rate * fmean(shape.prompt_tokens for shape in self.demand.shapes)


@dataclass
class _Trial:
    """One set of intents under one load, for any number of one model's workers."""

    twin: Twin
    desired: Desired
    model: str
    loads: Mapping[str, _ScaledDemand]  # named as the twin's demands are
    _runs: dict[tuple[int, float], Forecast] = field(default_factory=dict)

    def run(self, workers: int, lean: float) -> Forecast:
        if (workers, lean) not in self._runs:
            twin, configuration = with_workers(self.twin, self.desired.configuration, self.model, workers)
            rate = sum(own.demand.rate * own.factor for own in self.loads.values())
            fitting_s = SHORTEST_S * MOST_TOKENS_PER_S / max(sum(own.tokens_per_s for own in self.loads.values()), 1)
            seconds = max(round(min(REQUESTS_A_RUN / max(rate, 1e-9), fitting_s, LONGEST_S)), SHORTEST_S)
            demands = {name: _drawn(name, own, seconds, lean) for name, own in self.loads.items()}
            slowdowns = {name: own * (1 + lean * SPEED_DOUBT) for name, own in twin.slowdowns.items()}
            self._runs[workers, lean] = replace(twin, demands=demands, slowdowns=slowdowns).run(configuration, seconds)
        return self._runs[workers, lean]

    def values(self, workers: int, goal: Goal, leans: tuple[float, ...]) -> list[float]:
        found = (self.run(workers, lean).value(goal.intent, goal.objective) for lean in leans)
        return [value for value in found if value is not None]


def answer(question: q.WhatIfQuestion, present: Present, desired: Desired) -> q.WhatIf:
    """`desired` has the question's intents."""
    deadline = time.monotonic() + BUDGET_S
    pools = desired.site.pools
    if (model := question.model or next(iter(pools))) not in pools:
        raise InputError(f"there is no model {quoted(model)}; {suggest(model, pools)}")
    roles = pools[model].roles(desired.configuration.workers)
    if not roles and (question.workers or question.load or question.traffic):
        raise InputError("no worker is serving, so the twin has none to go by")
    fewest, workers = len(set(roles.values())), question.workers or len(roles)
    if workers < fewest:
        raise InputError("prefill and decode each need a worker, so there must be at least 2")
    desired = _with_changes(desired, question)
    trial = _Trial(present.twin, desired, model, _loads(question, present.twin, desired, model))
    corrections = _corrections(present, model, len(roles))
    leans: tuple[float, ...] = ()
    for lean in _LEANS:
        if len(leans) < 3 or time.monotonic() < deadline:
            trial.run(workers, lean)
            leans = (*leans, lean)

    def forecast(goal: Goal, count: int = workers, own_leans: tuple[float, ...] = leans) -> q.ObjectiveForecast:
        return _forecast(goal.objective, trial.values(count, goal, own_leans), corrections.get(goal.label, 1.0))

    served = {name for name in trial.loads if model_of(name) in ("", model)}
    its_goals = (goal for goal in desired.goals if goal.intent.model in (None, model))
    predicted = [
        goal
        for goal in its_goals
        if goal.intent.traffic_class in map(class_of, served) and forecast(goal).state != "unknown"
    ]

    def is_enough(count: int) -> bool:
        """Other counts get one run that leans to the slow side, in place of a median."""
        own_leans = leans if count == workers else (0.5,)
        is_met = all(forecast(goal, count, own_leans).state == "met" for goal in predicted)
        return is_met and served.isdisjoint(_falling_behind(trial.run(count, own_leans[0])))

    intents = [
        q.IntentForecast(name=name, objectives=[forecast(Goal(own, each)) for each in own.objectives])
        for name in sorted(desired.active)
        if (own := desired.stored[name].intent)
    ]
    needed = _fewest(is_enough, fewest, workers, deadline) if served and roles else "There is no traffic to go by."
    notes = [*_notes(trial, trial.run(workers, 0)), *([needed] if isinstance(needed, str) else [])]
    return q.WhatIf(
        intents=intents, workers=workers, workers_needed=None if isinstance(needed, str) else needed, notes=notes
    )


def _with_changes(desired: Desired, question: q.WhatIfQuestion) -> Desired:
    settings = settings_of(desired, question.changes)
    if isinstance(settings, str):
        raise InputError(settings)
    try:
        return desired.with_changes(desired.changes_for(settings)) if settings else desired
    except ValueError as error:
        raise InputError(f"the critic objects: {error}") from None


def _measured(twin: Twin) -> dict[str, _ScaledDemand]:
    return {
        name: _ScaledDemand(own, doubt=1 / math.sqrt(max(sum(own.arrivals), 4))) for name, own in twin.demands.items()
    }


def _loads(question: q.WhatIfQuestion, twin: Twin, desired: Desired, model: str) -> dict[str, _ScaledDemand]:
    classes, pool, loads = serving(desired.intents), twin.site.pools[model], _measured(twin)
    longest = max((info.context_tokens for info in pool.workers.values()), default=0)
    for name, traffic in question.traffic.items():
        if name not in classes:
            raise InputError(f"class {name} has no intent; give one with the question, or state traffic for default")
        loads[traffic_name(name, pool.model)] = _stated(name, traffic, longest)
    if silent := question.load.keys() - set(map(class_of, loads)):
        raise InputError(f"class {min(silent)} has had no traffic lately, so there is none to scale; state its shape")
    for name, own in loads.items():
        binding = (each for each in classes.get(class_of(name), ()) if each.per == "class")
        most = cap((each for each in binding if each.model in (None, model_of(name) or model)), "request_rate")
        factor = own.factor * question.load.get(class_of(name), 1)
        is_capped = most is not None and own.demand.rate * factor > most
        loads[name] = own._replace(factor=(most or 0) / own.demand.rate if is_capped else factor)
    rate, tokens_per_s = sum(own.rate for own in loads.values()), sum(own.tokens_per_s for own in loads.values())
    if rate > q.MOST_RATE or tokens_per_s > MOST_TOKENS_PER_S:
        limit = f"at most {q.MOST_RATE} requests and {MOST_TOKENS_PER_S:,} prompt tokens a second"
        raise InputError(f"the twin takes {limit}; ask about a part of the load and the workers")
    return {name: own for name, own in loads.items() if own.factor}


def _stated(name: str, traffic: q.StatedTraffic, context_tokens: int) -> _ScaledDemand:
    shapes = [RequestShape(each.prompt_tokens, each.cached_tokens, each.output_tokens) for each in traffic.shapes]
    if any(shape.cached_tokens > shape.prompt_tokens for shape in shapes):
        raise InputError(f"a request of {name} has more cached tokens than prompt tokens")
    if context_tokens and (size := max(each.prompt_tokens + each.output_tokens for each in shapes)) > context_tokens:
        raise InputError(f"a request of {name} has {size} tokens, and the workers take at most {context_tokens}")
    demand = Demand(tuple(shapes), tuple(traffic.arrivals) if any(traffic.arrivals) else (1,))
    return _ScaledDemand(demand, traffic.requests_per_s / demand.rate)


def _drawn(name: str, load: _ScaledDemand, seconds: int, lean: float) -> Demand:
    demand = load.demand
    if demand.clients:
        return replace(demand, clients=max(round(demand.clients * load.factor), 1))
    rate = demand.rate * load.factor * (1 + lean * load.doubt)
    return redrawn(demand, rate, seconds, random.Random(f"{name} {lean}"))


def _corrections(present: Present, model: str, workers: int) -> dict[str, float]:
    """By label, each latency as measured now over what the twin makes of the present."""
    trial, found = _Trial(present.twin, present.desired, model, _measured(present.twin)), {}
    for goal, reading in present.readings.items():
        measured = reading.value if goal.objective.metric in LATENCY_METRICS and reading.value != math.inf else None
        if measured and (predicted := max(trial.values(workers, goal, (0,)), default=0)):
            found[goal.label] = min(max(measured / predicted, 1 / MOST_CORRECTION), MOST_CORRECTION)
    return found


def _forecast(objective: Objective, values: list[float], correction: float) -> q.ObjectiveForecast:
    """A correction rests on few samples, so the prediction takes half of it, and the other half is a doubt.

    The doubts are independent, so their logarithms add as squares.
    """
    found = q.ObjectiveForecast.model_validate(
        objective.model_dump(include={"metric", "stat", "op", "value", "period"})
    )
    if values:
        half, scatter = math.sqrt(correction), pstdev(math.log(max(value, 1e-9)) for value in values)
        reach = math.exp(math.hypot(2 * scatter, math.log(half), math.log(MODEL_DOUBT)))
        found.predicted = median(values) * half
        found.low, found.high = found.predicted / reach, max(found.predicted * reach, max(values) * half)
        if objective.metric in ("cache_hit_rate", "link_share"):
            found.high = min(found.high, 1)
        found.state = "met" if objective.holds(found.predicted) else "violated"
        found.certain = objective.holds(found.low) == objective.holds(found.high)
    return found


def _falling_behind(forecast: Forecast) -> Iterator[str]:
    """The classes whose queue only grows. Requests that merely take long are not behind while a worker has room."""
    outcome = forecast.outcome
    for name, demand in forecast.twin.demands.items() if outcome.busy_s >= 0.95 * outcome.seconds else ():
        waits_s = outcome.classes[name].latencies["ttft"]
        is_waiting = max(waits_s, default=0) > outcome.seconds / 10
        if is_waiting and outcome.classes[name].requests < _KEEPING_UP * demand.rate * outcome.seconds:
            yield name


def _fewest(is_enough: Callable[[int], bool], least: int, first: int, deadline: float) -> int | str:
    """By doubling and then halving, from `first`. A string says why there is no number."""
    too_few, enough, count = least - 1, None, first
    while True:
        if is_enough(count):
            enough = count
        else:
            too_few = count
        if enough is not None and enough - too_few <= 1:
            return enough
        if too_few >= q.MOST_WORKERS:
            return f"Even {q.MOST_WORKERS} workers would not meet every objective; a faster worker or link is needed."
        if time.monotonic() >= deadline:
            known = f"more than {too_few}" if enough is None else f"between {too_few + 1} and {enough}"
            return f"Time ran out in the search for the workers needed, which are {known}."
        count = min(2 * too_few, q.MOST_WORKERS) if enough is None else (too_few + enough) // 2


def _notes(trial: _Trial, forecast: Forecast) -> Iterator[str]:
    for name in _falling_behind(forecast):
        seconds = forecast.outcome.seconds
        yield f"The queue of {name} would keep growing. Its figures are those of the first {seconds:.0f} s."
    timed = {goal.intent.traffic_class for goal in trial.desired.goals if goal.objective.metric in LATENCY_METRICS}
    if trial.loads and (
        silent := sorted(timed.intersection(serving(trial.desired.intents)) - set(map(class_of, trial.loads)))
    ):
        yield f"There is no traffic of {', '.join(silent)} to go by. State a shape, or give a trace."
