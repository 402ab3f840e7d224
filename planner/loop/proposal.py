"""From a situation to a plan, or to the reason why there is none."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from intent.units import show
from intent.vocabulary import LATENCY_METRICS
from planner.assurance.judge import Limit
from planner.loop import search
from planner.loop.graph import Advisor, Context, draft_plan
from planner.loop.remedies import REMEDIES
from planner.loop.scoring import Score, Scorer
from planner.loop.situation import Goal, Situation
from planner.plan import Plan, Proposer, Round, Trigger
from planner.tuning import changes_between


@dataclass(frozen=True)
class Proposal:
    plan: Plan | None = None
    unreached: dict[Goal, Limit] = field(default_factory=dict)
    stuck: str | None = None  # why there is no plan, though something is wrong


def propose(
    situation: Situation, trigger: Trigger, at: datetime, advisor: Advisor | None, pause: Callable[[], None]
) -> Proposal:
    score = Scorer(situation, pause)
    if trigger == "optimize":
        return _optimize(score, at)
    if score.present.settled:
        return Proposal(
            stuck=f"{situation.violated[0]} is missed, and the twin sees no cause" if situation.violated else None
        )
    draft = draft_plan(Context(score, advisor))
    found = score(draft["tuning"])
    if not draft["remedies"]:
        reason = "no remedy comes closer at this load; less load, a quality budget or more capacity would help"
        return Proposal(
            unreached={goal: Limit(found.predicted[goal], reason, False) for goal in found.missed}, stuck=reason
        )
    seen = " ".join([draft["symptoms"], *draft["causes"]])
    by_llm = draft["proposed_by"] == "llm"
    who = "The model chose" if by_llm else f"Search chose, since {draft['why_search']}"
    plan = _plan(score, found, draft["remedies"], trigger, draft["proposed_by"], f"{seen} {who}", at)
    plan.diagnosis, plan.rounds = seen, [Round(**asked) for asked in draft["rounds"]]
    return Proposal(plan)


def _optimize(score: Scorer, at: datetime) -> Proposal:
    situation = score.situation
    waited_for = any(
        goal.objective.metric in LATENCY_METRICS and goal.intent.traffic_class in situation.twin.demands
        for goal in situation.readings
    )
    # Work is what `throughput` and `cost` are after. Under any other goal, the slack is left where it is.
    if any(intent.optimize in ("latency", "quality") for intent in situation.intents):
        return Proposal()
    found, remedies = search.more_work(score, may_pause=not waited_for)
    if not remedies:
        return Proposal()
    gain = found.tokens_per_s / score.present.tokens_per_s - 1
    why = f"The objectives hold, with room for {gain:.0%} more work. Search tuned"
    return Proposal(_plan(score, found, remedies, "optimize", "search", why, at))


def _plan(
    score: Scorer, found: Score, remedies: list[str], trigger: Trigger, proposer: Proposer, why: str, at: datetime
) -> Plan:
    situation = score.situation
    what = ", and ".join(REMEDIES[name].description for name in remedies)
    expected = ", ".join(
        f"{goal.label} at {show(goal.objective.metric, found.predicted[goal], 2)}"
        for goal in score.present.missed
        if goal in found.predicted
    )
    return Plan(
        created_at=at,
        trigger=trigger,
        proposed_by=proposer,
        changes=changes_between(situation.configuration, situation.stated.overlaid(found.tuning)),
        rationale=f"{why}: {what}." + (f" The twin expects {expected}." if expected else ""),
        remedies=remedies,
        predicted={goal.label: value for goal, value in found.predicted.items()},
    )
