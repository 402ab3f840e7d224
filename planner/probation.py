"""Whether a plan that has been applied may stay, by what was measured since."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from enforcers.config import Settings
from engine.knobs import Formats
from intent.units import show
from planner.assurance.judge import state_of
from planner.assurance.readings import Reading
from planner.desired import Desired
from planner.loop import recall
from planner.loop.remedies import REMEDIES
from planner.loop.scoring import Scorer
from planner.loop.situation import Goal, Situation
from planner.plan import Plan
from planner.twin.twin import Twin

SHORTEST_S = 10.0
AFTER_A_STEP_S, AFTER_A_PAUSE_S = 1.0, 2.0
PATIENCE_S = 25.0  # a miss among the first few samples is given this long to prove to be chance
SHORTEST_DEADLINE_S = 45.0
IMPROVEMENT = 0.85
GROSS = 2.0


class Verdict(NamedTuple):
    confirmed: bool
    reason: str
    at_fault: bool = True  # if it is not confirmed: whether the plan is to blame


@dataclass(frozen=True)
class Probation:
    plan: Plan
    trial: Desired
    started_at: float
    before: Mapping[Goal, Reading]

    @property
    def deadline_s(self) -> float:
        """Sparse traffic needs a whole window to give enough samples."""
        return max([SHORTEST_DEADLINE_S, *(min(goal.intent.window_s, 600) for goal in self._aimed_at)])

    @property
    def judged_from(self) -> float:
        """Requests that queued behind the last step of the old settings, or a change of formats, say nothing."""
        pauses = any(change.knob in Formats.model_fields for change in self.plan.changes)
        return self.started_at + (AFTER_A_PAUSE_S if pauses else AFTER_A_STEP_S)

    @property
    def _warms(self) -> bool:
        return bool(self.plan.remedies) and all(
            name in REMEDIES and REMEDIES[name].warms for name in self.plan.remedies
        )

    @property
    def _aimed_at(self) -> list[Goal]:
        return [
            goal
            for goal, reading in self.before.items()
            if state_of(goal.objective, reading) == "violated" and goal.label in self.plan.predicted
        ]

    def broken(self, since: Mapping[Goal, Reading]) -> list[Goal]:
        return [
            goal
            for goal, before in self.before.items()
            if state_of(goal.objective, before) == "met" and state_of(goal.objective, since[goal]) == "violated"
        ]

    def verdict(self, now: float, since: Mapping[Goal, Reading]) -> Verdict | None:
        """None while it is too soon to tell. `since` holds readings from `judged_from` on."""
        if now < self.judged_from + 1:  # a reading would hold nothing but those who waited out the change
            return None
        elapsed, aimed_at = now - self.started_at, self._aimed_at
        watched = [goal for goal, before in self.before.items() if before.value is not None or before.samples]
        overdue = elapsed >= self.deadline_s
        violated = [goal for goal in self.before if state_of(goal.objective, since[goal]) == "violated"]
        outranking = max((goal.rank for goal in aimed_at), default=0)
        broken = [goal for goal in self.broken(since) if goal.rank >= outranking]
        if gross := [goal for goal in broken if _badness(goal, since[goal]) > GROSS]:
            return Verdict(False, f"it broke {_told(gross[0], since)}")
        if elapsed < SHORTEST_S or (not overdue and any(since[goal].value is None for goal in watched)):
            return None
        known = [goal for goal in aimed_at if since[goal].value is not None]
        mended = [goal for goal in known if goal not in violated]
        if not broken and len(mended) == len(aimed_at):
            return Verdict(True, "; ".join(_told(goal, since) for goal in mended) or "no objective suffered")
        if elapsed < PATIENCE_S:
            return None
        if broken:
            return Verdict(False, f"it broke {_told(broken[0], since)}")
        if not known:
            return Verdict(False, "there was no traffic to judge it by", at_fault=False)
        better = [goal for goal in known if _is_better(goal, since[goal], self.before[goal])]
        if not (mended or better) and self._warms:
            # A larger tier hits only once conversations have come back to it, which may take longer than any trial.
            if not overdue:
                return None
            if all(_badness(goal, since[goal]) * IMPROVEMENT <= _badness(goal, self.before[goal]) for goal in known):
                return Verdict(True, f"no objective suffered, and the tiers are warming: {_told(known[0], since)}")
        if mended or better:
            return Verdict(True, f"it helped, though not enough: {_told((mended or better)[0], since)}")
        return Verdict(False, f"it did not help: {_told(known[0], since)}")

    def reconsidered(self, verdict: Verdict, twin: Twin, former: Settings) -> Verdict:
        """A miss is not the plan's fault if the load has changed since, and the former tuning would do no better."""
        if not (self.plan.precedent and verdict.at_fault):
            return verdict
        # Traffic, not speed: a worker that the plan itself has slowed would otherwise excuse it.
        then, now = (recall.of_traffic(load) for load in (self.plan.precedent.load, recall.outline(twin)))
        if recall.distance(then, now) <= recall.ALIKE:
            return verdict
        trial, unread = self.trial, dict.fromkeys(self.before, Reading())
        score = Scorer(Situation(trial.intents, unread, trial.stated, trial.tuning, twin))
        if score.present.settled:  # the new load does not explain the miss
            return verdict
        if score(former).improves_on(score.present):
            return Verdict(False, f"{verdict.reason}, under a load that changed meanwhile", at_fault=False)
        return Verdict(True, "the load changed meanwhile, and by the twin the former settings would do no better")


def _is_better(goal: Goal, after: Reading, before: Reading) -> bool:
    """A percentile that is lost to failures both times can still have fewer misses behind it."""
    if after.value == before.value == math.inf and after.missed is not None and before.missed is not None:
        return after.missed < IMPROVEMENT * before.missed
    return _badness(goal, after) < IMPROVEMENT * _badness(goal, before)


def _badness(goal: Goal, reading: Reading) -> float:
    """1 at the target, and more beyond it."""
    value, target = reading.value or 0.0, goal.objective.value
    worse, better = (value, target) if goal.objective.op == "<=" else (target, value)
    return worse / better if better else math.inf


def _told(goal: Goal, readings: Mapping[Goal, Reading]) -> str:
    value = readings[goal].value
    measured = "failures" if value in (None, math.inf) else show(goal.objective.metric, value or 0, 3)
    return f"{goal}, measured {measured}"
