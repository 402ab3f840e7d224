"""Everything that one round of planning knows, frozen, so that it can run beside the control loop."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from enforcers.config import Configuration, Settings
from engine.knobs import WorkerKnobs
from engine.reports import Guesses, StepSample
from engine.servers.reports import ServerInfo
from intent.objective import Objective
from intent.schema import Intent
from intent.vocabulary import LATENCY_METRICS, RANK
from planner.assurance import cache_sizing
from planner.assurance.judge import label, state_of
from planner.metrics.readings import Reading
from planner.metrics.recent import Metrics
from planner.model.plan import Plan, Precedent
from planner.model.site import Site
from planner.model.stated import serving
from planner.model.step_time import fit
from planner.propose import recall
from planner.twin import hit_curves
from planner.twin.twin import Twin
from planner.twin.workload import RECENT_S, observe_class, observe_link

LINK_RECENT_S = 4.0
_FEW_STEPS = 3


@dataclass(frozen=True)
class Goal:
    """One objective of one active intent."""

    intent: Intent
    objective: Objective

    @property
    def label(self) -> str:
        return label(self.intent.traffic_class, self.objective)

    @property
    def rank(self) -> int:
        return RANK[self.intent.priority]

    def __str__(self) -> str:
        return f"{self.intent.traffic_class} {self.objective}"


@dataclass(frozen=True)
class Situation:
    intents: Sequence[Intent]  # active and merged
    readings: Mapping[Goal, Reading]  # of the goals that are within reach
    stated: Configuration
    tuning: Settings
    twin: Twin
    steps: Mapping[str, list[StepSample]] = field(default_factory=dict)  # recent ones, by worker
    history: Sequence[Plan] = ()  # newest first

    @property
    def site(self) -> Site:
        return self.twin.site

    @cached_property
    def configuration(self) -> Configuration:
        return self.stated.overlaid(self.tuning)

    @cached_property
    def precedent(self) -> Precedent:
        return recall.precedent(self.intents, self.twin, self.tuning)

    @cached_property
    def failures(self) -> list[Settings]:
        return recall.failures(self.precedent, self.history)

    @property
    def at_max_running(self) -> list[str]:
        """The workers whose batch has lately been full."""
        return [
            name
            for name, steps in self.steps.items()
            if any(s.sequences >= self._limits(name).max_running for s in steps)
        ]

    @property
    def at_token_budget(self) -> list[str]:
        return [
            name
            for name, steps in self.steps.items()
            if any(s.tokens >= self._limits(name).token_budget for s in steps)
        ]

    def _limits(self, worker: str) -> ServerInfo | WorkerKnobs:
        return self.site.workers[worker].server or self.configuration.workers[worker]

    @property
    def violated(self) -> list[Goal]:
        return [goal for goal, reading in self.readings.items() if state_of(goal.objective, reading) == "violated"]


def needs_cache(situation: Situation, goal: Goal) -> bool:
    name, sets = goal.intent.traffic_class, situation.twin.working_sets
    return cache_sizing.would_help(situation.site, situation.configuration, sets, name, goal.objective)


def slow_paths(configuration: Configuration, twin: Twin) -> list[str]:
    """Links whose queue has moved downstream, where no priority holds, and that may not follow their path."""
    return [
        name
        for name, policy in configuration.links.items()
        if policy.classes and (twin.link(name).path_bit_s or math.inf) < (policy.min_rate_bit_s or policy.rate_bit_s)
    ]


def recent_steps(
    metrics: Metrics, configuration: Configuration, changed_at: float = -math.inf
) -> dict[str, list[StepSample]]:
    """By worker, those that ran in its present formats; and of those, if there are a few, the ones since the change."""

    def since(name: str, at: float) -> list[StepSample]:
        reports, key = metrics.of_worker(name, max(at, metrics.now - RECENT_S)), configuration.workers[name].key
        return [step for report in reports if report.formats_key == key for step in report.steps]

    found = {name: since(name, changed_at + 1) for name in configuration.workers}
    return {name: steps if len(steps) >= _FEW_STEPS else since(name, -math.inf) for name, steps in found.items()}


def observe_twin(site: Site, metrics: Metrics, intents: Sequence[Intent], configuration: Configuration) -> Twin:
    demands = {}
    for name, stated in serving(intents).items():
        waited_for = any(objective.metric in LATENCY_METRICS for intent in stated for objective in intent.objectives)
        if demand := observe_class(metrics, name, waited_for):
            demands[name] = demand
    slowdowns = {
        name: fit(tuple(site.profile(name, configuration.workers[name].key).steps)).slowdown(steps)
        for name, steps in recent_steps(metrics, configuration).items()
        if name in site.serving
    }
    links = {name: observe_link(metrics.of_link(name, metrics.now - LINK_RECENT_S)) for name in configuration.links}
    guesses = [
        each.guesses for name in configuration.workers for each in metrics.of_worker(name, metrics.now - RECENT_S)
    ]
    working_sets = hit_curves.observe(site, metrics, intents, configuration)
    return Twin(site, demands, slowdowns, links, working_sets, Guesses(*map(sum, zip(*guesses, strict=True))))
