"""Windows met and goodput, from what each request's client saw. It shares nothing with the planner's own judge."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from intent.objective import Objective
from intent.vocabulary import LATENCY_METRICS, RANK
from setpoint.bench.loop.scenarios import Scenario
from setpoint.traffic.geometry import percentile

WINDOW_S = 30


class RequestRecord(NamedTuple):
    """What a request never reached is infinite."""

    traffic_class: str
    at_s: float
    tokens: int  # prompt and output
    ttft: float = math.inf
    tpot: float = math.inf
    e2e: float = math.inf


class Figures(NamedTuple):
    goodput: float  # tokens a second
    met: float  # the share of windows, the first after the start and after the change included
    recovery_s: float  # from the change to the arrival of the last request in its first run of misses


def judge(scenario: Scenario, records: Sequence[RequestRecord]) -> Figures:
    targets = {
        intent.traffic_class: own
        for intent in scenario.intents
        if (own := [each for each in intent.objectives if each.metric in LATENCY_METRICS])
    }
    ranks = {intent.traffic_class: RANK[intent.priority] for intent in scenario.intents}
    windows = range(math.ceil(scenario.seconds / WINDOW_S))
    missed = [
        {name for name, own in targets.items() if not all(_holds(each, _of(records, name, window)) for each in own)}
        for window in windows
    ]

    def in_time(record: RequestRecord) -> bool:
        return all(getattr(record, each.metric) <= each.value for each in targets[record.traffic_class])

    def counts(record: RequestRecord) -> bool:
        if record.traffic_class in targets:
            return record.e2e < math.inf and in_time(record)
        done_s = record.at_s + record.e2e
        return done_s < scenario.seconds and all(
            ranks[name] <= ranks[record.traffic_class] for name in missed[int(done_s / WINDOW_S)]
        )

    late = [each.at_s for each in records if each.traffic_class in targets and not in_time(each)]
    return Figures(
        goodput=sum(record.tokens for record in records if counts(record)) / scenario.seconds,
        met=missed.count(set()) / len(missed),
        recovery_s=_end_of_run(sorted(late), scenario.change_s) - scenario.change_s,
    )


def _of(records: Sequence[RequestRecord], name: str, window: int) -> list[RequestRecord]:
    return [each for each in records if each.traffic_class == name and int(each.at_s / WINDOW_S) == window]


def _holds(objective: Objective, records: list[RequestRecord]) -> bool:
    values = [getattr(record, objective.metric) for record in records]
    return not values or objective.holds(percentile(values, objective.percent or 50))


def _end_of_run(times: list[float], start: float) -> float:
    """A run ends with ten seconds free of misses."""
    for at in times:
        if start <= at <= start + 10:
            start = at
    return start
