"""The findings of a plan: the diagnosis of its classes, and what the twin shows that a knob could answer."""

import math
from collections.abc import Iterator

from enforcers.config import worker_target
from engine.knobs import JOB_CLASSES
from engine.scheduler.deadlines import HEADROOM
from intent.vocabulary import LINK_METRICS, RANK
from planner.diagnosis.causes import diagnose
from planner.model.finding import Cause, Finding
from planner.model.goal import Goal
from planner.model.site import Site
from planner.model.stated import rank, serving
from planner.propose.scoring import Scorer
from planner.propose.situation import Situation
from planner.twin import hit_curves

NOTABLE = 0.3  # the share of a target that a cause must take to be named
MOST_EXPLAINED = 2  # goals
_NOT_FOR_A_PLAN = (Cause.NONE, Cause.UNEXPLAINED, Cause.LOST_WORKER)  # every plan names the lost workers itself


def explained_goals(score: Scorer) -> list[Goal]:
    return sorted(score.missed_goals, key=lambda goal: -goal.rank)[:MOST_EXPLAINED]


def in_the_load(score: Scorer) -> list[Finding]:
    """The causes that a remedy may answer, the most specific first. There is always one."""
    situation, slow_paths = score.situation, score.present.slow_paths
    found = [_slow_path(situation, name) for name in slow_paths]
    for goal in explained_goals(score):
        if goal.intent.match is None and goal.objective.metric not in LINK_METRICS:
            found += _in_the_engine(situation, goal)
        if not slow_paths:
            found += _on_the_link(situation, goal)
    return list(dict.fromkeys(found)) or [Finding(Cause.NONE)]


def for_a_plan(score: Scorer) -> list[Finding]:
    """What `setpoint why` says of the classes that miss, and then what else a remedy may answer."""
    cases, classes = score.situation.cases, dict.fromkeys(goal.intent.traffic_class for goal in explained_goals(score))
    measured = [finding for name in classes for finding in diagnose(cases.case(name))] if cases else []
    found = [finding for finding in measured if finding.cause not in _NOT_FOR_A_PLAN]
    named = {*(finding.cause for finding in found), *([Cause.NONE] if found else [])}
    return [*dict.fromkeys(found), *(finding for finding in in_the_load(score) if finding.cause not in named)]


def lost_workers(site: Site) -> list[Finding]:
    spares = {worker_target(name) for name, info in site.workers.items() if info.role == "spare"}
    return [Finding(Cause.LOST_WORKER, target) for target in site.lost if target not in spares]


def _slow_path(situation: Situation, link: str) -> Finding:
    delivered, shaped = situation.twin.link(link).path_bit_s or 0, situation.configuration.links[link].rate_bit_s
    return Finding(Cause.SLOW_PATH, link, bit_s=delivered, shaped_bit_s=shaped)


def _in_the_engine(situation: Situation, goal: Goal) -> Iterator[Finding]:
    name, metric, demands = goal.intent.traffic_class, goal.objective.metric, situation.twin.demands
    if metric == "kv_transfer_time":
        return
    if situation.needs_cache(goal):
        sets = situation.twin.working_sets.get(name, {})
        hit_rate = hit_curves.hit_rate(situation.site, situation.configuration.workers, name, sets)
        yield Finding(Cause.CACHE_MISS, share=hit_curves.best_hit_rate(sets), value=hit_rate or 0)
    if metric == "cache_hit_rate":
        return
    if metric == "memory":
        yield Finding(Cause.MEMORY)
        return
    ranks = dict.fromkeys(JOB_CLASSES, RANK["best-effort"])
    ranks |= {other: rank(stated) for other, stated in serving(situation.intents).items()}
    busy = [other for other, demand in demands.items() if other != name and demand.clients > 1]
    steps = [step for own in situation.steps.values() for step in own]
    target_s = goal.objective.value if goal.objective.op == "<=" else math.inf
    prefill_s = max((step.seconds for step in steps if step.tokens > 2 * step.sequences), default=0)
    decode = max((step for step in steps if step.tokens == step.sequences), key=lambda step: step.seconds, default=None)
    if prefill_s > HEADROOM * target_s:  # a shorter step is one that the scheduler has sized for the deadline
        yield Finding(Cause.INTERFERENCE, seconds=prefill_s)
    if decode and decode.sequences > 4 and decode.seconds > NOTABLE * target_s:
        yield Finding(Cause.LARGE_BATCH, seconds=decode.seconds, requests=decode.sequences)
    if metric != "ttft" and situation.drafts_would_hit:
        yield Finding(Cause.REPEATED_TEXT)
    if situation.at_max_running:
        yield Finding(Cause.OVERLOAD)
    if higher := [other for other in demands if ranks[other] > goal.rank]:
        yield Finding(Cause.LOW_PRIORITY, higher[0])
    if equal := [other for other in busy if ranks[other] == goal.rank]:
        yield Finding(Cause.EQUAL_PRIORITY, equal[0])


def _on_the_link(situation: Situation, goal: Goal) -> Iterator[Finding]:
    link = situation.site.kv_link
    if link and goal.objective.metric in ("kv_transfer_time", "link_delay"):
        demand = situation.twin.link(link.name).demand_bit_s
        if greedy := [name for name, rate in demand.items() if rate == math.inf and name != goal.intent.traffic_class]:
            yield Finding(Cause.KV_TRANSFER, greedy[0])
