"""Once the objectives hold: the tuning that keeps them safe, and is best by what the intents say to optimize."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from enforcers.config import Settings
from intent.schema import Intent
from intent.vocabulary import RANK
from planner.propose import critic, search
from planner.propose.remedies.catalog import REMEDIES, WEIGHTS_LIGHTER, Remedy
from planner.propose.scoring import Score, Scorer

WORTHWHILE_GAIN = 1.1
WORTH_A_DISRUPTION = 1.25
_RUNGS_TRIED = 6


class Gain(NamedTuple):
    score: Score
    remedies: list[str]
    summary: str  # completes "The objectives hold, with room for"


def pursue(score: Scorer) -> Gain:
    """The highest class that names a goal other than throughput decides. Less cost is more work on the same machine."""
    intents = [intent for intent in score.situation.intents if intent.optimize in ("latency", "quality")]
    first = max(intents, key=lambda intent: RANK[intent.priority], default=None)
    if first is None:
        return _more_work(score)
    return _less_latency(score, first) if first.optimize == "latency" else _more_quality(score)


def _more_work(score: Scorer) -> Gain:
    goals = list(score.situation.readings)

    def candidates(remedy: Remedy, current: Score) -> Iterable[Score]:
        if remedy.is_disruptive(score.situation, goals):
            return _rungs(score, remedy, current)
        saturated = any(demand.clients for demand in score.situation.twin.demands.values())
        result = search.tune(score, remedy, goals, current) if saturated else None
        return [result] if isinstance(result, Score) else []

    found, used = _improve(score, lambda each: each.capacity, candidates)
    return Gain(found, used, f"{found.capacity / max(score.present.capacity, 1e-9) - 1:.0%} more work")


def _less_latency(score: Scorer, intent: Intent) -> Gain:
    def speed(each: Score) -> float:
        traffic = each.forecast.outcome.classes.get(intent.traffic_class)
        return 1 / fmean(times) if traffic and (times := traffic.latencies["e2e"]) else 0.0

    found, used = _improve(score, speed, lambda remedy, current: _rungs(score, remedy, current, [intent]))
    faster = 1 - speed(score.present) / speed(found) if used else 0
    return Gain(found, used, f"{faster:.0%} less latency in {intent.traffic_class}")


def _more_quality(score: Scorer) -> Gain:
    """It takes a margin, or the next burst would only trade the quality away again."""
    present = score.present
    formats = _rungs(score, WEIGHTS_LIGHTER, present)
    better = [each for each in formats if each.comfortable and _safe(present, each)]
    found = min([present, *better], key=lambda each: each.forecast.quality_loss)
    return Gain(found, [] if found is present else [WEIGHTS_LIGHTER.name], "better quality")


def _improve(
    score: Scorer, merit: Callable[[Score], float], candidates: Callable[[Remedy, Score], Iterable[Score]]
) -> tuple[Score, list[str]]:
    """Formats come first, since they change what every other knob should be."""
    current, used = score.present, []
    goals = list(score.situation.readings)
    disruptive = [remedy for remedy in REMEDIES.values() if remedy.is_disruptive(score.situation, goals)]
    for remedy in sorted(REMEDIES.values(), key=lambda remedy: remedy not in disruptive):
        safe = [each for each in candidates(remedy, current) if _safe(current, each)]
        most = max(map(merit, safe), default=0)
        if most > (WORTH_A_DISRUPTION if remedy in disruptive else WORTHWHILE_GAIN) * merit(current):
            current = next(each for each in safe if merit(each) * WORTHWHILE_GAIN**0.5 >= most)  # the mildest
            used.append(remedy.name)
    return current, used


def _rungs(score: Scorer, remedy: Remedy, current: Score, favoured: Sequence[Intent] = ()) -> list[Score]:
    situation = score.situation
    goals = [goal for goal in situation.readings if goal.intent in favoured or not favoured]
    ladder: list[Settings] = search.rungs(situation, remedy, goals, current.tuning)
    allowed = [tuning for tuning in ladder if not critic.forbidden(situation, tuning)]
    return [score(tuning) for tuning in allowed[:: 1 + len(allowed) // _RUNGS_TRIED]]


def _safe(before: Score, after: Score) -> bool:
    return after.penalty <= before.penalty and not critic.harm(before, after)
