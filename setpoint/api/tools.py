"""A route for each of the planner's tools."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from planner.api.questions import ProposedChanges
from planner.api.tools import PROPOSE, TOOLS, PlannerTool
from planner.model.plan import Plan
from setpoint.access.audit import AuditAction
from setpoint.api.routes import Operator, Plane, Viewer, api_router

router = api_router("tools")


def _reading(tool: PlannerTool[Any, Any]) -> Callable[..., BaseModel]:
    def call(_: Viewer, plane: Plane, arguments: Any) -> BaseModel:
        result: BaseModel = plane.tools.call(tool, arguments)
        return result

    call.__annotations__ |= {"arguments": tool.arguments, "return": tool.result}
    return call


for _tool in (each for each in TOOLS.values() if each.is_read_only):
    router.post(f"/tools/{_tool.name}", name=f"{_tool.name}_tool", description=_tool.description)(_reading(_tool))


@router.post(f"/tools/{PROPOSE.name}", description=PROPOSE.description)
def propose_tool(by: Operator, plane: Plane, proposal: ProposedChanges) -> Plan:
    def audit(plan: Plan) -> None:
        asked = proposal.model_dump(mode="json")
        plane.audit.record(by, [AuditAction("plan.propose", str(plan.id), after=asked)])

    return plane.tools.propose(proposal, plane.deciding, audit)
