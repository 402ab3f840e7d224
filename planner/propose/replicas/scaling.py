"""Plans that move workers between roles, chosen on the twin."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from intent.vocabulary import LINK_METRICS
from planner.model.plan import Plan
from planner.model.tuning import changes_between
from planner.propose import critic, findings
from planner.propose.plans import PlanWriter, add_findings
from planner.propose.replicas.moves import Move, excess, moved, moves, roles
from planner.propose.scoring import SAME, Score, Scorer

MOST_MOVES = 3  # in one plan


class _Candidate(NamedTuple):
    score: Score
    moves: list[Move]


def repair(writer: PlanWriter, by_knobs: Plan | None) -> Plan | None:
    """If moves come closer to the objectives than `by_knobs`, the best plan that changes no role."""
    score = writer.score
    rival = score(by_knobs.precedent.tuning) if by_knobs and by_knobs.precedent else score.present
    if rival.settled:
        return None
    found = _walk(score, lambda move: move.after != "spare", lambda before, after: not critic.objection(before, after))
    if not found.moves or not found.score.improves_on(rival):
        return None
    plan = _plan(writer, found, "No setting of the present workers is enough.")
    writer.add_diagnosis(plan)
    return plan


def restore_bounds(score: Scorer, at: datetime) -> Plan | None:
    """Back within the bounds, which the loss or the return of a worker has broken."""
    situation = score.situation

    def nearer(current: Score, after: Score) -> bool:
        before, then = (excess(situation.site, roles(situation, each.tuning)) for each in (current, after))
        return then < before

    if not (found := _walk(score, lambda _: True, nearer)).moves:
        return None
    plan = _plan(PlanWriter(score, "drift", at), found, "The roles are outside the bounds of the cluster file.")
    add_findings(plan, findings.lost_workers(situation.site))
    plan.predicted = {}  # it aims at no objective, so it stays unless it breaks one
    return plan


def scale_down(score: Scorer, at: datetime) -> Plan | None:
    """One worker at a time, and only with a margin, or the next burst would start it again.

    The twin can say nothing for a class with no traffic, so then only what the planner has added is given up.
    """
    situation, present = score.situation, score.present
    goals = [goal for goal in situation.readings if goal.objective.metric not in LINK_METRICS]
    waited_for = [goal for goal in goals if goal.objective.stat]
    blind = not waited_for or any(goal not in present.predicted for goal in waited_for)
    running = [sum(role != "spare" for role in roles(situation, tuning).values()) for tuning in (situation.tuning, {})]
    if situation.violated or (blind and running[0] <= running[1]):
        return None
    for move, after in _tried(score, _Candidate(present, []), lambda move: move.after == "spare"):
        if after.settled and after.comfortable and after.tokens_per_s >= (1 - SAME) * present.tokens_per_s:
            plan = _plan(
                PlanWriter(score, "optimize", at), _Candidate(after, [move]), "The load needs one worker less."
            )
            add_findings(plan, findings.lost_workers(situation.site))
            return plan
    return None


def _walk(score: Scorer, wanted: Callable[[Move], bool], acceptable: Callable[[Score, Score], bool]) -> _Candidate:
    """Adds the best acceptable move while there is one. Among equals it takes the first, which starts nothing."""
    found = _Candidate(score.present, [])
    while len(found.moves) < MOST_MOVES:
        step: _Candidate | None = None
        for move, after in _tried(score, found, wanted):
            if acceptable(found.score, after) and (step is None or after.improves_on(step.score)):
                step = _Candidate(after, [*found.moves, move])
        if step is None:
            break
        found = step
        if found.score.settled and not excess(score.situation.site, roles(score.situation, found.score.tuning)):
            break
    return found


def _tried(score: Scorer, start: _Candidate, wanted: Callable[[Move], bool]) -> Iterator[tuple[Move, Score]]:
    situation, taken = score.situation, {move.worker for move in start.moves}
    for move in filter(wanted, moves(situation.site, roles(situation, start.score.tuning), taken)):
        tuning = moved(situation, start.score.tuning, move)
        score.considered.setdefault(str(move), tuning if isinstance(tuning, str) else _summary(score(tuning)))
        if not isinstance(tuning, str):
            yield move, score(tuning)


def _summary(score: Score) -> str:
    tightest = sorted(score.predicted, key=lambda goal: -score.strains[goal])[:2]
    return ", ".join(score.predictions(tightest)) or f"{score.tokens_per_s:.0f} tokens a second"


def _plan(writer: PlanWriter, found: _Candidate, why: str) -> Plan:
    situation = writer.score.situation
    changes = changes_between(situation.configuration, situation.stated.overlaid(found.score.tuning))
    expected = f" The twin expects {_summary(found.score)}." if found.score.predicted else ""
    return writer.plan(found.score, changes, f"{why} Search chose to {', and '.join(map(str, found.moves))}.{expected}")
