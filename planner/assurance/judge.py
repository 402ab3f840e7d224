"""From readings to the states of objectives and intents."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from intent.objective import Objective
from intent.schema import Intent
from intent.status import Condition, IntentStatus, ObjectiveStatus, State
from intent.units import show
from planner.assurance.metrics import Metrics
from planner.assurance.readings import Reading, read
from planner.site import Site

_WORST_FIRST: tuple[State, ...] = ("infeasible", "violated", "unknown", "met")


@dataclass(frozen=True)
class Limit:
    """Why an objective is out of reach, and the nearest value that is not."""

    achievable: float  # infinite where nothing is
    reason: str
    proven: bool  # by the idle floor, so that it holds with no traffic too


def label(traffic_class: str, objective: Objective) -> str:
    """The name under which a plan's predicted and measured values are kept."""
    return " ".join(part for part in (traffic_class, objective.metric, objective.stat) if part)


def state_of(objective: Objective, reading: Reading) -> State:
    if reading.value is None:
        return "unknown"
    return "met" if reading.excused or objective.holds(reading.value) else "violated"


def latest_reading(
    site: Site, metrics: Metrics, intent: Intent, objective: Objective, changes: Sequence[float]
) -> Reading:
    """Over the intent's window, cut at the latest change of configuration that has enough samples behind it.

    Without the cut, a mended objective would read as violated for a whole window more.
    """
    start = metrics.now - intent.window_s
    for changed_at in reversed(changes):
        if changed_at <= start:
            break
        if (reading := read(site, metrics, intent, objective, changed_at)).value is not None:
            return reading
    return read(site, metrics, intent, objective, start)


def error_budget(objective: Objective, reading: Reading) -> float | None:
    """The share that is left of the misses that a percentile, an error rate or a loss rate allows."""
    if objective.metric in ("error_rate", "packet_loss"):
        missed, allowed = reading.value, objective.value
    elif objective.percent is not None:
        missed, allowed = reading.missed, 1 - objective.percent / 100
    else:
        return None
    if missed is None:
        return None
    return round(1 - missed / allowed, 6) if allowed else float(not missed)


def judge_objective(objective: Objective, reading: Reading, limit: Limit | None) -> ObjectiveStatus:
    status = ObjectiveStatus(
        **objective.model_dump(),
        observed=None if reading.value == math.inf else reading.value,
        samples=reading.samples,
        state=state_of(objective, reading),
        reason=reading.note,
        error_budget=error_budget(objective, reading),
    )
    if limit and (status.state == "violated" or (status.state == "unknown" and limit.proven)):
        status.state, status.reason = "infeasible", limit.reason
        if limit.achievable < math.inf:
            status.achievable = limit.achievable
            status.reason = f"{show(objective.metric, limit.achievable)} is achievable: {limit.reason}"
    elif status.state == "violated" and status.observed is not None:
        status.reason = ", ".join(filter(None, [f"observed {show(objective.metric, status.observed)}", reading.note]))
    return status


def judge_intent(
    intent: Intent, generation: int, objectives: list[ObjectiveStatus], active: bool, faults: Mapping[str, str]
) -> IntentStatus:
    """`faults` names the targets on which the configuration is not in force."""
    state = next((state for state in _WORST_FIRST if any(o.state == state for o in objectives)), "met")
    deciding = [(own, o) for own, o in zip(intent.objectives, objectives, strict=True) if o.state == state]
    fault = "; ".join(f"{target}: {why}" for target, why in faults.items())
    if not active:
        state, reason = "unknown", "outside its schedule"
    elif state != "met":
        reason = "; ".join(f"{own}: {status.reason}" for own, status in deciding)
    elif objectives:
        reason = "every objective holds"
    else:
        state, reason = ("unknown", fault) if faults else ("met", "its priority is in force")
    return IntentStatus.model_validate(
        intent.canonical()
        | {
            "objectives": objectives,
            "state": state,
            "reason": reason,
            "generation": generation,
            "observedGeneration": generation,
            "conditions": [
                Condition(type="Active", status="True" if active else "False"),
                Condition(type="Applied", status="False" if faults else "True", message=fault),
                Condition(
                    type="Met",
                    status="Unknown" if state == "unknown" else "True" if state == "met" else "False",
                    message=reason,
                ),
            ],
        }
    )
