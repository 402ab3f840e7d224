"""Words a plan's symptoms for the operator who reads a plan."""

import math

from intent.units import show
from planner.propose.findings import explained_goals
from planner.propose.scoring import Scorer


def symptoms(score: Scorer) -> str:
    parts = []
    for goal in explained_goals(score):
        metric, observed = goal.objective.metric, score.situation.readings[goal].value
        if goal not in score.situation.violated or observed is None:
            value = f"is heading for {show(metric, score.present.predicted[goal], 2)}"
        else:
            value = "is lost to failures" if observed == math.inf else f"is {show(metric, observed, 2)}"
        parts.append(f"{goal.label} {value}, target {show(metric, goal.objective.value, 3)}.")
    return " ".join(parts) or "Priorities on a link do not hold."
