"""What was seen, in a few short sentences: for the model, and for the operator who reads the plan."""

import math
from collections.abc import Iterator, Sequence

from intent.units import show
from intent.vocabulary import LINK_METRICS
from planner.assurance import cache_sizing
from planner.model.stated import rank, serving
from planner.propose.remedies import guessable
from planner.propose.scoring import Score
from planner.propose.situation import Goal, Situation, needs_cache

NOTABLE = 0.3  # the share of a target that a cause must take to be named
MOST_SYMPTOMS = 2
SLOW = 1.5  # a worker's live step time over its profile's


def told(situation: Situation, hurt: Sequence[Goal], present: Score) -> str:
    """For the operator, who also hears of what no remedy answers."""
    slow = [
        f"Worker {name} runs at {1 / slowdown:.0%} of its measured speed."
        for name, slowdown in situation.twin.slowdowns.items()
        if slowdown > SLOW
    ]
    return " ".join([symptoms(situation, hurt, present), *slow[:MOST_SYMPTOMS], *causes(situation, hurt, present)])


def symptoms(situation: Situation, hurt: Sequence[Goal], present: Score) -> str:
    said = []
    for goal in sorted(hurt, key=lambda goal: -goal.rank)[:MOST_SYMPTOMS]:
        metric, observed = goal.objective.metric, situation.readings[goal].value
        if goal not in situation.violated or observed is None:
            value = f"is heading for {show(metric, present.predicted[goal], 2)}"
        else:
            value = "is lost to failures" if observed == math.inf else f"is {show(metric, observed, 2)}"
        said.append(f"{goal.label} {value}, target {show(metric, goal.objective.value, 3)}.")
    return " ".join(said) or "Priorities on a link do not hold."


def causes(situation: Situation, hurt: Sequence[Goal], present: Score) -> list[str]:
    """From measurements alone, the most specific first."""
    found = [
        f"The path behind {name} delivers only {show('bandwidth', situation.twin.link(name).path_bit_s or 0, 3)}"
        f" of {show('bandwidth', situation.configuration.links[name].rate_bit_s, 3)}."
        for name in present.slow_paths
    ]
    for goal in sorted(hurt, key=lambda goal: -goal.rank)[:MOST_SYMPTOMS]:
        if goal.intent.match is None and goal.objective.metric not in LINK_METRICS:
            found += _in_the_engine(situation, goal)
        if not present.slow_paths:
            found += _on_the_link(situation, goal)
    return list(dict.fromkeys(found)) or ["The weights are slow even with no other load."]


def _in_the_engine(situation: Situation, goal: Goal) -> Iterator[str]:
    if goal.objective.metric == "kv_transfer_time":
        return
    if needs_cache(situation, goal):
        yield cache_sizing.cause(situation.twin.working_sets, goal.intent.traffic_class)
    if goal.objective.metric == "cache_hit_rate":
        return
    if goal.objective.metric == "memory":
        yield "The weights and the tiers take too much memory."
        return
    name, demands = goal.intent.traffic_class, situation.twin.demands
    ranks = {other: rank(stated) for other, stated in serving(situation.intents).items()}
    busy = [other for other, demand in demands.items() if other != name and demand.clients > 1]
    steps = [step for own in situation.steps.values() for step in own]
    notable_s = NOTABLE * goal.objective.value if goal.objective.op == "<=" else math.inf
    prefill_s = max((step.seconds for step in steps if step.tokens > 2 * step.sequences), default=0)
    decode = max((step for step in steps if step.tokens == step.sequences), key=lambda step: step.seconds, default=None)
    if prefill_s > notable_s:
        yield f"The chunks of prefill hold the worker for {show('ttft', prefill_s, 2)} a step."
    if decode and decode.sequences > 4 and decode.seconds > notable_s:
        yield f"The batch of {decode.sequences} requests slows each step."
    if goal.objective.metric != "ttft" and guessable(situation):
        yield "The drafts of repeated text would often be right."
    if situation.at_max_running:
        yield "The slots of the batch are all taken, and requests queue for them."
    if higher := [other for other in demands if ranks[other] > goal.rank]:
        yield f"The floor is all that it gets under {higher[0]}."
    if equal := [other for other in busy if ranks[other] == goal.rank]:
        yield f"The priority is the same as that of {equal[0]}."


def _on_the_link(situation: Situation, goal: Goal) -> Iterator[str]:
    link = situation.site.kv_link
    if link and goal.objective.metric in ("kv_transfer_time", "link_delay"):
        demand = situation.twin.link(link.name).demand_bit_s
        if greedy := [name for name, rate in demand.items() if rate == math.inf and name != goal.intent.traffic_class]:
            yield f"The link is crowded by {greedy[0]}."
