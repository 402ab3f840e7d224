"""Fits a proposal to a cluster in which some workers are lost, or are spares that do not run."""

import math
from collections.abc import Collection
from dataclasses import replace

from enforcers.config import spec_of, worker_target
from engine.knobs import Controls
from intent.vocabulary import LINK_METRICS
from planner.assurance.judge import Limit
from planner.model.goal import Goal
from planner.model.plan import Change, Plan
from planner.propose import findings
from planner.propose.plans import add_findings
from planner.propose.proposer import Proposal
from planner.propose.situation import Situation


def skip_absent(proposal: Proposal, situation: Situation) -> Proposal:
    site, plan = situation.site, proposal.plan
    if plan is None:
        return proposal
    absent = {*site.lost, *map(worker_target, site.workers.keys() - site.serving.keys())}
    plan.changes = [change for change in plan.changes if _is_kept(change, absent)]
    if plan.changes:
        return proposal
    return Proposal(stuck="only a change to a lost worker or link would help" if situation.violated else None)


def report(proposal: Proposal, situation: Situation) -> Proposal:
    """Names what is lost in the plan and in every reason, and adds the goals that the loss puts out of reach."""
    site, plan, unreached = situation.site, proposal.plan, proposal.unreached or {}
    if plan and site.lost:
        unreached = _still_missed(situation, plan)
    elif not plan and site.workers and not site.serving:
        hopeless = [goal for goal in situation.violated if goal.objective.metric not in LINK_METRICS]
        unreached = dict.fromkeys(hopeless, Limit(math.inf, "no worker is left to serve", "measured"))
    lost = findings.lost_workers(site)
    if plan:
        add_findings(plan, lost)
    prefix = "".join(f"{finding.subject} is lost; " for finding in lost)
    unreached = {goal: replace(limit, reason=prefix + limit.reason) for goal, limit in unreached.items()}
    return Proposal(plan, unreached, proposal.stuck and prefix + proposal.stuck)


def _is_kept(change: Change, absent: Collection[str]) -> bool:
    """A lost worker still follows a change of formats, or its KV would be of no use to the others on its return."""
    spec = spec_of(change.target, change.knob)
    return spec.controls is not Controls.ROLE and (spec.lossy or change.target not in absent)


def _still_missed(situation: Situation, plan: Plan) -> dict[Goal, Limit]:
    """An operator should not have to wait out a probation to hear that the remaining workers are not enough."""
    expected = {goal: plan.predicted[goal.label] for goal in situation.violated if goal.label in plan.predicted}
    reason = "the best plan for the remaining workers comes no closer"
    return {goal: Limit(value, reason, "search") for goal, value in expected.items() if not goal.objective.holds(value)}
