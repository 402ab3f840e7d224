"""Admission under overload: a class whose queue only grows is held to what it can be served in time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from enforcers.config import GATEWAY, Settings, class_knob
from engine.reports import traffic_name
from intent.schema import Intent
from planner.metrics.recent import ClassWindow, Metrics
from planner.model.desired import Desired
from planner.model.plan import Plan
from planner.model.stated import cap, rank, serving

GROWING_FOR_S = 15.0
RELEASE_AFTER_S = 60.0  # without a request shed
PATIENCE_S = 30.0  # how long a class with no target for it is taken to wait for a first token
FAR_OFF = 3  # a limit is changed once it is this many times too high or too low
LEAST_GROWTH, LEAST_IN_FLIGHT = 8, 4  # requests


def plan(desired: Desired, limits: Mapping[str, int], at: datetime) -> Plan:
    settings: Settings = {GATEWAY: {class_knob(name, "max_in_flight"): most for name, most in limits.items()}}
    shed = [name for name, most in limits.items() if most < desired.configuration.gateway.of(name).max_in_flight]
    if shed:
        seen = f"More requests of {', '.join(shed)} arrive than can be served, and the queue only grows."
        why = f"{seen} Those that would wait too long get a 429."
    else:
        why = f"The pressure on {', '.join(limits)} has eased, so more of its requests are admitted."
    changes = desired.changes_for(settings)
    return Plan(
        created_at=at, trigger="drift" if shed else "optimize", proposed_by="rule", changes=changes, rationale=why
    )


def limits(desired: Desired, metrics: Metrics) -> Iterator[tuple[str, int]]:
    """The classes whose `max_in_flight` should change. The lowest class's queue grows first, so it is shed first.

    `desired` is of one pool. With several, only a class's requests to that pool's model are shed.
    """
    classes = {traffic_name(name, desired.site.model): own for name, own in serving(desired.intents).items()}
    for name in sorted(classes, key=lambda name: rank(classes[name])):
        if cap(classes[name], "error_rate") is not None:  # it would rather wait than fail
            continue
        stated, present = (each.gateway.of(name).max_in_flight for each in (desired.stated, desired.configuration))
        wait_s, limited = _patience_s(classes[name]), present != stated
        traffic = metrics.of_class(name, metrics.now - (RELEASE_AFTER_S if limited else GROWING_FOR_S))
        fitting = min(_fitting(traffic, wait_s), stated)
        if not limited:
            if fitting < stated and _only_grows(traffic, metrics.now - wait_s):
                yield name, fitting
        elif traffic.seconds >= RELEASE_AFTER_S - 1:
            if not traffic.counts["shed"]:
                yield name, stated
            elif not present / FAR_OFF < fitting < present * FAR_OFF:
                yield name, fitting


def _patience_s(intents: Sequence[Intent]) -> float:
    return min(filter(None, (cap(intents, "ttft"), cap(intents, "e2e"))), default=PATIENCE_S)


def _only_grows(traffic: ClassWindow, overdue_before: float) -> bool:
    """A backlog that was sent all at once, or that clients keep up by waiting their turn, is no overload.

    Nor is a sudden one, which a remedy may fix.
    """
    counts = traffic.concurrency
    if len(counts) < GROWING_FOR_S - 1:
        return False
    first, middle, last = counts[0], counts[len(counts) // 2], counts[-1]
    overdue = any(each.last_token_at is None and each.arrived_at < overdue_before for each in traffic.in_flight)
    return overdue and min(middle - first, last - middle) >= LEAST_GROWTH / 2


def _fitting(traffic: ClassWindow, wait_s: float) -> int:
    """Those being answered, and by Little's law a queue that takes half of the wait that is allowed."""
    if len(traffic.concurrency) < 2:
        return LEAST_IN_FLIGHT
    admitted = traffic.counts["arrived"] - traffic.counts["shed"] - traffic.counts["limited"]
    served = max(admitted - (traffic.concurrency[-1] - traffic.concurrency[0]), 0)
    answering = sum(each.last_token_at is not None for each in traffic.in_flight)
    return max(answering + math.ceil(served / traffic.seconds * wait_s / 2), LEAST_IN_FLIGHT)
