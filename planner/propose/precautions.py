"""Precautions against the floods that the intents announce.

A class with an intent and no latency objective will come in bulk some day. A repair then takes seconds, in which the
classes above it miss their targets. A limit that is set beforehand costs nothing while the class is quiet.
"""

import math
from dataclasses import replace

from engine.knobs import DEFAULT_CLASS
from engine.reports import RequestShape
from intent.vocabulary import LATENCY_METRICS, RANK
from planner.metrics.readings import MetricReading
from planner.model.goal import Goal
from planner.model.links.compile import link_class
from planner.propose import critic, search
from planner.propose.optimizing import Gain
from planner.propose.remedies.catalog import REMEDIES
from planner.propose.scoring import SAME, Score, Scorer
from planner.propose.situation import Situation
from planner.twin.twin import Twin
from planner.twin.workload import Demand

FLOOD_CLIENTS = 4  # for each worker
FLOOD_PROMPT, FLOOD_OUTPUT = 1024, 32
_PRECAUTIONS = [name for name, remedy in REMEDIES.items() if remedy.precaution]


def prepare(score: Scorer, current: Score) -> Gain:
    """On top of `current`, and only if the present load does as well under it."""
    situation, nothing = score.situation, Gain(current, [], "")
    waiting = [
        goal
        for goal in situation.readings
        if goal.objective.metric in LATENCY_METRICS and goal.intent.traffic_class in situation.twin.demands
    ]
    flooded, names = _flooded(situation, waiting)
    if not names:
        return nothing
    unread = dict.fromkeys(waiting, MetricReading())
    foreseen = score.of(replace(situation, twin=flooded, readings=unread, tuning=current.tuning, history=()))
    if not foreseen.present.missed:
        return nothing
    found, remedies = search.greedy_search(foreseen, _PRECAUTIONS)
    if not remedies or critic.forbidden(situation, found.tuning):
        return nothing
    now = score(found.tuning)
    if critic.harm(current, now) or current.improves_on(now) or now.tokens_per_s < (1 - SAME) * current.tokens_per_s:
        return nothing
    return Gain(now, remedies, f"a precaution against a flood of {', '.join(names[:3])}{', …' * bool(names[3:])}")


def _flooded(situation: Situation, waiting: list[Goal]) -> tuple[Twin, list[str]]:
    """With every quiet class that could get in the way taking all that it can, of the engine or of the KV link."""
    twin, site, top = situation.twin, situation.site, max((goal.rank for goal in waiting), default=-1)
    patient = [
        intent
        for intent in situation.intents
        if RANK[intent.priority] <= top and not any(each.metric in LATENCY_METRICS for each in intent.objectives)
    ]
    busy = {name for name, demand in twin.demands.items() if demand.clients > 1}
    serving = [each.traffic_class for each in patient if each.match is None]
    quiet = [name for name in serving if name not in busy and name != DEFAULT_CLASS]
    links, copying = dict(twin.links), []
    if link := site.kv_link:
        load, queues = twin.link(link.name), situation.stated.links[link.name].classes
        others = (link_class(intent) for intent in patient if intent.match)
        copying = [name for name in others if name in queues and load.demand_bit_s.get(name) != math.inf]
        links[link.name] = replace(load, demand_bit_s=load.demand_bit_s | dict.fromkeys(copying, math.inf))
    longest = min((info.context_tokens or 2 * FLOOD_PROMPT for info in site.workers.values()), default=0) // 2
    shapes = (RequestShape(min(FLOOD_PROMPT, longest), 0, FLOOD_OUTPUT),)
    floods = {name: Demand(shapes, clients=math.ceil(FLOOD_CLIENTS * len(site.workers) / len(quiet))) for name in quiet}
    return replace(twin, demands={**twin.demands, **floods}, links=links), quiet + copying
