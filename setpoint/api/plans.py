"""Routes for plans and the planner."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from planner.api.overview import Identity
from planner.control.controller import Controller
from planner.model.plan import Plan
from setpoint.access.audit import AuditAction
from setpoint.api.routes import During, Operator, Paged, Plane, Viewer, api_router
from setpoint.control.plane import ControlPlane
from setpoint.schemas import Mode, Plans
from setpoint.storage.errors import NotFoundError
from setpoint.storage.store import LARGEST_ID

router = api_router("plans")

PlanId = Annotated[int, Field(ge=0, le=LARGEST_ID)] | Literal["latest"]


@router.get("/plans")
def list_plans(_: Viewer, plane: Plane, page: Paged, period: During) -> Plans:
    """The latest plans, oldest first."""
    return Plans(plans=page.of(partial(plane.store.plans, period=period)))


@router.get("/plans/{plan_id}")
def get_plan(_: Viewer, plane: Plane, plan_id: PlanId) -> Plan:
    return _plan(plane, plan_id)


@router.post("/plans/{plan_id}/approve")
def approve_plan(by: Operator, plane: Plane, plan_id: PlanId) -> Plan:
    return _decide(plane, by, "approve", lambda controller: controller.approve(_plan(plane, plan_id)))


@router.post("/plans/{plan_id}/reject")
def reject_plan(by: Operator, plane: Plane, plan_id: PlanId) -> Plan:
    """Turn down a pending plan. The planner does not offer the same again under a like load."""
    return _decide(plane, by, "reject", lambda controller: controller.reject(_plan(plane, plan_id)))


@router.post("/plans/{plan_id}/rollback")
def roll_back_plan(by: Operator, plane: Plane, plan_id: PlanId) -> Plan:
    """`latest` is the planner's latest plan that still stands. The planner then holds still."""

    def roll_back(controller: Controller) -> Plan:
        return controller.roll_back(None if plan_id == "latest" else _plan(plane, plan_id))

    return _decide(plane, by, "rollback", roll_back)


@router.post("/planner/{action}")
def steer_planner(by: Operator, plane: Plane, action: Literal["freeze", "resume"]) -> Mode:
    with plane.deciding() as controller:
        before = controller.mode
        controller.set_frozen(action == "freeze")
        plane.audit.record(
            by, [AuditAction(f"planner.{action}", "planner", {"mode": before}, {"mode": controller.mode})]
        )
        return Mode(mode=controller.mode)


def _decide(plane: ControlPlane, by: Identity, verb: str, act: Callable[[Controller], Plan]) -> Plan:
    with plane.deciding() as controller:
        plan = act(controller)
        plane.audit.record(by, [AuditAction(f"plan.{verb}", str(plan.id))])
        return plan


def _plan(plane: ControlPlane, plan_id: PlanId) -> Plan:
    found = next(iter(plane.store.plans(1)), None) if plan_id == "latest" else plane.store.plan(plan_id)
    if found is None:
        missing = "no plan has been made yet" if plan_id == "latest" else f"there is no plan {plan_id}"
        raise NotFoundError(f"{missing}; `setpoint history` lists them")
    return found
