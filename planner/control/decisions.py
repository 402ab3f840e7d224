"""Whether an operator may propose, approve, reject or roll back a plan."""

from planner.control.states import AwaitingApproval, ControllerState, Planning, Watching
from planner.model.desired import Desired
from planner.model.plan import Plan
from planner.model.store import Records

PLANS_SEARCHED = 1000


class Refusal(Exception):
    """An operator asked for something that the present state does not allow."""


def require_room_for_a_plan(state: ControllerState, mode: str) -> None:
    if mode not in ("auto", "advise"):
        raise Refusal(f"the planner is {mode}, so it takes no plan; an operator can `setpoint resume` it")
    if not isinstance(state, Watching | Planning):
        raise Refusal("another plan is on probation or awaits approval; propose again once it has its outcome")


def pending_plan(state: ControllerState, plan: Plan, to_be: str) -> Plan:
    if not isinstance(state, AwaitingApproval) or state.plan.id != plan.id:
        raise Refusal(f"plan {plan.id} is {plan.fate}; only a pending plan can be {to_be}")
    return state.plan


def plan_to_undo(records: Records, desired: Desired, plan: Plan | None) -> tuple[Plan, Desired | None]:
    """The plan to roll back and, if its probation is over, what is desired without it."""
    own = reversed(records.chosen_plans(PLANS_SEARCHED))
    plan = plan or next((each for each in own if each.stands), None)
    if plan is None:
        raise Refusal("the planner has made no plan that could be rolled back")
    if plan.proposed_by == "stated":
        way_out = "change or delete the intent instead, or use `setpoint cluster rollback`"
        raise Refusal(f"plan {plan.id} is what was stated outright; {way_out}")
    if not plan.stands:
        raise Refusal(f"plan {plan.id} is {plan.fate} already")
    try:
        return plan, desired.without_changes(plan.changes) if plan.outcome in ("confirmed", "unverified") else None
    except ValueError as error:
        raise Refusal(f"plan {plan.id} cannot be rolled back: {error}") from None
