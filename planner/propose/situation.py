"""Everything that one round of planning knows, frozen, so that it can run beside the control loop."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from enforcers.config import Configuration, Settings
from engine.knobs import WorkerKnobs
from engine.reports import StepSample
from engine.servers.reports import ServerInfo
from intent.schema import Intent
from intent.vocabulary import LINK_METRICS
from planner.assurance import cache_sizing
from planner.assurance.judge import state_of
from planner.diagnosis.case import CaseReader
from planner.metrics.readings import MetricReading
from planner.model.goal import Goal
from planner.model.plan import Plan, Precedent
from planner.model.site import Site
from planner.model.stated import of_pool
from planner.propose import recall
from planner.twin.twin import Twin

LEAST_ACCEPTANCE = 0.2  # of output tokens, for drafts to be worth a try
_FEWEST_GUESSES = 100


@dataclass(frozen=True)
class Situation:
    intents: Sequence[Intent]  # active and merged
    readings: Mapping[Goal, MetricReading]  # of the goals that are within reach
    stated: Configuration
    tuning: Settings
    twin: Twin
    steps: Mapping[str, list[StepSample]] = field(default_factory=dict)  # recent ones, by worker
    history: Sequence[Plan] = ()  # newest first
    cases: CaseReader | None = None  # reads the record, for a plan's diagnosis

    @property
    def site(self) -> Site:
        return self.twin.site

    @cached_property
    def configuration(self) -> Configuration:
        return self.stated.overlaid(self.tuning)

    def by_pool(self) -> dict[str, "Situation"]:
        """By model, what a plan for its workers may change and must keep. With several, this runs the twin."""
        if not self.site.has_several_models:
            return dict.fromkeys(self.site.pools, self)
        outcomes = self.twin.by_pool(self.configuration)
        return {model: self._of_pool(replace(self.twin.of_pool(model), elsewhere=outcomes)) for model in outcomes}

    def _of_pool(self, twin: Twin) -> "Situation":
        pool, only_elsewhere = twin.site, self.twin.classes - twin.classes

        def concerns(goal: Goal) -> bool:
            if goal.intent.model:
                return goal.intent.model == pool.model
            is_shared = goal.objective.metric in (*LINK_METRICS, "memory", "quality_loss")
            return is_shared or goal.intent.traffic_class not in only_elsewhere

        return Situation(
            of_pool(pool, self.intents),
            {goal: reading for goal, reading in self.readings.items() if concerns(goal)},
            pool.own_part(self.stated),
            pool.own_tuning(self.stated, self.tuning),
            twin,
            {name: steps for name, steps in self.steps.items() if name in pool.workers},
            self.history,
            self.cases,
        )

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

    @property
    def drafts_would_hit(self) -> bool:
        guesses = self.twin.all_guesses
        return guesses.tokens >= _FEWEST_GUESSES and guesses.right > LEAST_ACCEPTANCE * guesses.tokens

    def needs_cache(self, goal: Goal) -> bool:
        name, sets = goal.intent.traffic_class, self.twin.working_sets
        return cache_sizing.would_help(self.site, self.configuration, sets, name, goal.objective)


def slow_paths(configuration: Configuration, twin: Twin) -> list[str]:
    """Links whose queue has moved downstream, where no priority holds, and that may not follow their path."""
    return [
        name
        for name, policy in configuration.links.items()
        if policy.classes and (twin.link(name).path_bit_s or math.inf) < (policy.min_rate_bit_s or policy.rate_bit_s)
    ]
