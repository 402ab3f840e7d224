"""Precautions against the bulk copies that the intents announce on the KV link.

A repair takes seconds, in which requests miss their targets. Deadlines protect them in the engine, but not on a link.
A share that is set beforehand costs nothing while the copy is quiet.
"""

import math
from dataclasses import replace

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
    """With every quiet bulk copy that could get in the way taking all that it can of the KV link."""
    twin, link, top = situation.twin, situation.site.kv_link, max((goal.rank for goal in waiting), default=-1)
    if link is None:
        return twin, []
    load, queues = twin.link(link.name), situation.stated.links[link.name].classes
    others = (link_class(intent) for intent in situation.intents if intent.match and RANK[intent.priority] <= top)
    copying = [name for name in others if name in queues and load.demand_bit_s.get(name) != math.inf]
    flooded = replace(load, demand_bit_s=load.demand_bit_s | dict.fromkeys(copying, math.inf))
    return replace(twin, links={**twin.links, link.name: flooded}), copying
