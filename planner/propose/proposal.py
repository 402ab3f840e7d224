"""From a situation to a plan, or to the reason why there is none."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from enforcers.config import KnobPath
from intent.status import NO_REMEDY
from intent.units import show
from planner.assurance.judge import Limit
from planner.model.plan import Change, Plan, Proposer, Round, Trigger
from planner.model.tuning import changes_between, combined, unshed
from planner.propose import critic, findings, optimizing, precautions, recall
from planner.propose.graph import Advisor, Context, draft_plan
from planner.propose.remedies import REMEDIES
from planner.propose.scoring import Score, Scorer
from planner.propose.situation import Goal, Situation

MOST_RECALLED = 2


@dataclass(frozen=True)
class Proposal:
    plan: Plan | None = None
    unreached: dict[Goal, Limit] = field(default_factory=dict)
    stuck: str | None = None  # why there is no plan, though something is wrong


def propose(
    situation: Situation, trigger: Trigger, at: datetime, advisor: Advisor | None, pause: Callable[[], None]
) -> Proposal:
    score = Scorer(situation, pause)
    if score.present.settled and not situation.violated:
        return _optimize(score, at)
    if score.present.settled:
        return _readmit(score, trigger, at)
    trigger = "drift" if trigger == "optimize" else trigger  # the twin sees a miss coming
    return _remember(score, trigger, at) or _mend(score, trigger, at, advisor)


def _readmit(score: Scorer, trigger: Trigger, at: datetime) -> Proposal:
    """The twin sheds nothing. Where it sees no miss, the misses may be a limit's, left from an overload."""
    situation = score.situation
    if not (changes := _changes(score, score.present)):
        return Proposal(stuck=f"{situation.violated[0]} is missed, and the twin sees no cause")
    why = "An objective is lost to shedding, and by the twin all of its class's requests can be served in time."
    predicted = {goal.label: value for goal, value in score.present.predicted.items()}
    return Proposal(
        Plan(created_at=at, trigger=trigger, proposed_by="search", changes=changes, rationale=why, predicted=predicted)
    )


def _changes(score: Scorer, found: Score) -> list[Change]:
    """A hurt class is shed no longer once all of its arrivals can be served in time."""
    situation = score.situation
    arriving = {name for name, demand in situation.twin.demands.items() if demand.arrivals}
    hurt, missed = ({goal.intent.traffic_class for goal in goals} for goals in (score.hurt, found.missed))
    tuning = unshed(found.tuning, arriving & (hurt - missed))
    return changes_between(situation.configuration, situation.stated.overlaid(tuning))


def _remember(score: Scorer, trigger: Trigger, at: datetime) -> Proposal | None:
    """What mended a like situation needs one run of the twin, and no model or search."""
    situation = score.situation
    for past in recall.successes(situation.precedent, situation.history)[:MOST_RECALLED]:
        assert past.precedent
        tuning = combined(situation.stated, situation.tuning, past.precedent.tuning)
        if critic.forbidden(situation, tuning):
            continue
        if (found := score(tuning)).settled and not critic.objection(score.present, found):
            seen = findings.told(situation, score.hurt, score.present)
            why = f"{seen} Plan {past.id} mended a like situation with"
            plan = _plan(score, found, past.remedies, trigger, "memory", why, at)
            plan.diagnosis = seen
            return Proposal(plan)
    return None


def _mend(score: Scorer, trigger: Trigger, at: datetime, advisor: Advisor | None) -> Proposal:
    draft = draft_plan(Context(score, advisor))
    found = score(draft["tuning"])
    if not draft["remedies"]:
        reason = "nothing comes closer at this load; less load, a quality budget or more capacity would help"
        return Proposal(
            unreached={goal: Limit(found.predicted[goal], reason, "search") for goal in found.missed},
            stuck=f"{NO_REMEDY}: {reason}",
        )
    seen = findings.told(score.situation, score.hurt, score.present)
    by_llm = draft["proposed_by"] == "llm"
    who = "The model chose" if by_llm else f"Search chose, since {draft['why_search']}"
    plan = _plan(score, found, draft["remedies"], trigger, draft["proposed_by"], f"{seen} {who}", at)
    plan.diagnosis, plan.rounds = seen, [Round(**asked) for asked in draft["rounds"]]
    return Proposal(plan)


def _optimize(score: Scorer, at: datetime) -> Proposal:
    gain = optimizing.pursue(score)
    precaution = precautions.prepare(score, gain.score)
    if not (room := " and ".join(each.said for each in (gain, precaution) if each.remedies)):
        return Proposal()
    why, remedies = f"The objectives hold, with room for {room}. Search tuned", gain.remedies + precaution.remedies
    return Proposal(_plan(score, precaution.score, list(dict.fromkeys(remedies)), "optimize", "search", why, at))


def _plan(
    score: Scorer, found: Score, remedies: list[str], trigger: Trigger, proposer: Proposer, why: str, at: datetime
) -> Plan:
    situation = score.situation
    changes = _changes(score, found)
    what = ", and ".join(REMEDIES[name].description for name in remedies)
    if trigger == "optimize":  # it may walk a remedy's ladder either way
        what = ", ".join(dict.fromkeys(KnobPath.parse(change.knob).name for change in changes))
    expected = ", ".join(
        f"{goal.label} at {show(goal.objective.metric, found.predicted[goal], 2)}"
        for goal in score.present.missed
        if goal in found.predicted
    )
    return Plan(
        created_at=at,
        trigger=trigger,
        proposed_by=proposer,
        changes=changes,
        rationale=f"{why}: {what}." + (f" The twin expects {expected}." if expected else ""),
        remedies=remedies,
        considered=score.considered,
        twin_runs=score.runs,
        predicted={goal.label: value for goal, value in found.predicted.items()},
        precedent=recall.precedent(situation.intents, situation.twin, found.tuning),
    )
