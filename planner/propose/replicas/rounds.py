"""A round of planning, for a cluster whose workers come and go."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime

from enforcers.config import spec_of, worker_target
from engine.knobs import Controls
from intent.vocabulary import LINK_METRICS
from planner.assurance.judge import Limit
from planner.model.plan import Change, Plan, Trigger
from planner.model.site import Site
from planner.propose.proposal import Proposal
from planner.propose.replicas import plans
from planner.propose.replicas.moves import excess, roles
from planner.propose.scoring import Scorer
from planner.propose.situation import Goal, Situation

RESTORE_REST_S = 15.0
RELEASE_REST_S = 120.0  # after any change of roles, and between two looks


def completed(
    proposal: Proposal, situation: Situation, trigger: Trigger, at: datetime, pause: Callable[[], None]
) -> Proposal:
    """Knobs cost nothing and act at once, so roles change only where knobs are not enough."""
    site, plan = situation.site, proposal.plan
    if plan:
        away = {*site.lost, *map(worker_target, site.workers.keys() - site.serving.keys())}
        plan.changes = [change for change in plan.changes if _is_for_those_present(change, away)]
        if not plan.changes:
            proposal = Proposal(stuck="only a change of what is lost would help" if situation.violated else None)
    if site.cluster.replicas.by_role() and (proposal.stuck or (plan and plan.diagnosis)):
        score = Scorer(situation, pause)
        rival = score(plan.precedent.tuning) if plan and plan.changes and plan.precedent else score.present
        if not rival.settled and (moving := plans.mending(score, rival, trigger, at)):
            proposal = Proposal(moving)
    if site.lost and proposal.plan:
        proposal = replace(proposal, unreached=_still_missed(situation, proposal.plan))
    if not site.serving and site.workers and not proposal.plan:
        hopeless = [goal for goal in situation.violated if goal.objective.metric not in LINK_METRICS]
        limit = Limit(math.inf, "no worker is left to serve", "measured")
        proposal = replace(proposal, unreached=dict.fromkeys(hopeless, limit))
    if not (losses := _losses(site)):
        return proposal
    if proposal.plan:
        _name(losses, proposal.plan)
    unreached = {goal: replace(each, reason=f"{losses}; {each.reason}") for goal, each in proposal.unreached.items()}
    return Proposal(proposal.plan, unreached, proposal.stuck and f"{losses}; {proposal.stuck}")


class Upkeep:
    """The plans that no missed objective calls for: back within the bounds, and fewer workers."""

    def __init__(self, now: float) -> None:
        self._restore_from = now
        self.roles_changed(now)

    def roles_changed(self, now: float) -> None:
        self._release_from = now + RELEASE_REST_S

    def plan(self, now: float, situation: Callable[[], Situation], site: Site, at: datetime) -> Plan | None:
        if not site.cluster.replicas.by_role() or now < self._restore_from:
            return None
        self._restore_from, present, plan = now + RESTORE_REST_S, situation(), None
        if excess(site, roles(present, present.tuning)):
            plan = plans.restoring(Scorer(present), at)
        elif now >= self._release_from:
            self._release_from = now + RELEASE_REST_S
            plan = plans.releasing(Scorer(present), at)
        if plan and (losses := _losses(site)):
            _name(losses, plan)
        return plan


def _is_for_those_present(change: Change, away: Collection[str]) -> bool:
    """A lost worker still follows a change of formats, or its KV would be of no use to the others on its return."""
    spec = spec_of(change.target, change.knob)
    return spec.controls is not Controls.ROLE and (spec.lossy or change.target not in away)


def _losses(site: Site) -> str:
    spares = {worker_target(name) for name, info in site.workers.items() if info.role == "spare"}
    return ", ".join(f"{target} is lost" for target in site.lost if target not in spares)


def _name(losses: str, plan: Plan) -> None:
    plan.diagnosis, plan.rationale = f"{losses}. {plan.diagnosis}".strip(), f"{losses}. {plan.rationale}"


def _still_missed(situation: Situation, plan: Plan) -> dict[Goal, Limit]:
    """No one should have to wait out a probation to hear that the workers that are left cannot do it."""
    expected = {goal: plan.predicted[goal.label] for goal in situation.violated if goal.label in plan.predicted}
    reason = "the best plan for the workers that are left comes no closer"
    return {goal: Limit(value, reason, "search") for goal, value in expected.items() if not goal.objective.holds(value)}
