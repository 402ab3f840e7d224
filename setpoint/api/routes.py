"""The routes under /api/v1."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from intent.documents import read_intents, to_yaml
from intent.errors import quoted
from intent.schema import MAX_TEXT
from intent.status import IntentStatus, Series, Status
from planner.assurance.assurance import POINTS_KEPT
from planner.plan import Plan
from setpoint.api.problems import Problem
from setpoint.control import ControlPlane
from setpoint.results import Applied

MAX_PLANS = 10_000
EVENT_POLL_S = 0.5
_LARGEST_ID = 2**62
_FILE = {"required": True, "content": {"application/yaml": {"schema": {"type": "string"}}}}

PlanId = Annotated[int, Field(ge=0, le=_LARGEST_ID)] | Literal["latest"]


class Sentence(BaseModel):
    text: str = Field(min_length=1, max_length=MAX_TEXT)


class Plans(BaseModel):
    plans: list[Plan]


class AllSeries(BaseModel):
    series: list[Series]


class Mode(BaseModel):
    mode: str


def _plane(request: Request) -> ControlPlane:
    plane: ControlPlane = request.app.state.plane
    return plane


Plane = Annotated[ControlPlane, Depends(_plane)]
# The guard checks the token; the dependency only declares it in the OpenAPI document.
router = APIRouter(
    prefix="/api/v1", dependencies=[Depends(HTTPBearer(auto_error=False))], responses={"4XX": {"model": Problem}}
)


@router.get("/intents")
def status(plane: Plane) -> Status:
    return plane.status()


@router.post("/intents", openapi_extra={"requestBody": _FILE})
async def apply(
    plane: Plane, request: Request, source: Annotated[str, Query(max_length=4096)] = "input", dry_run: bool = False
) -> Applied:
    """Store every intent of a YAML or JSON file, or none. Errors call the file `source`."""
    body = await request.body()
    return await run_in_threadpool(lambda: plane.apply(read_intents(body, source), dry_run=dry_run))


@router.get("/intents/{name}")
def intent(plane: Plane, name: str) -> IntentStatus:
    for each in plane.status().intents:
        if each.name == name.lower():
            return each
    raise HTTPException(404, f"there is no intent {quoted(name)}; `setpoint status` lists them")


@router.delete("/intents/{name}")
def delete(plane: Plane, name: str) -> Applied:
    return plane.apply([], [intent(plane, name).name])


@router.post("/translate")
def translate(plane: Plane, sentence: Sentence) -> dict[str, Any]:
    """A question, or a reading with the YAML that applies it. Nothing is stored."""
    reading = plane.translate(sentence.text)
    if reading.question:
        return reading.as_json()
    return reading.as_json() | {"read_back": reading.read_back, "yaml": to_yaml(reading.intents)}


@router.get("/plans")
def history(plane: Plane, limit: Annotated[int, Query(ge=1, le=MAX_PLANS)] = 100) -> Plans:
    """The latest plans, oldest first."""
    return Plans(plans=plane.store.plans(limit))


@router.get("/plans/{plan_id}")
def plan(plane: Plane, plan_id: PlanId) -> Plan:
    found = next(iter(plane.store.plans(1)), None) if plan_id == "latest" else plane.store.plan(plan_id)
    if found is None:
        missing = "no plan has been made yet" if plan_id == "latest" else f"there is no plan {plan_id}"
        raise HTTPException(404, f"{missing}; `setpoint history` lists them")
    return found


@router.post("/plans/{plan_id}/approve")
def approve(plane: Plane, plan_id: PlanId) -> Plan:
    with plane.controller() as controller:
        return controller.approve(plan(plane, plan_id))


@router.post("/plans/{plan_id}/rollback")
def roll_back(plane: Plane, plan_id: PlanId) -> Plan:
    """`latest` is the planner's latest plan that still stands. The planner then holds still."""
    with plane.controller() as controller:
        return controller.roll_back(None if plan_id == "latest" else plan(plane, plan_id))


@router.post("/planner/{action}")
def steer(plane: Plane, action: Literal["freeze", "resume"]) -> Mode:
    with plane.controller() as controller:
        controller.set_frozen(action == "freeze")
        return Mode(mode=controller.mode)


@router.get("/series")
def series(plane: Plane, seconds: Annotated[int, Query(ge=1)] = 120) -> AllSeries:
    return AllSeries(series=plane.series(min(seconds, POINTS_KEPT)))


@router.get("/events")
def events(
    plane: Plane, request: Request, last_event_id: Annotated[int, Header(ge=0, le=_LARGEST_ID)] = 0
) -> StreamingResponse:
    """Server-sent events: those that are kept after `Last-Event-ID`, then new ones as they happen."""
    return StreamingResponse(_events(plane, last_event_id, request.app.state.stopping), media_type="text/event-stream")


async def _events(plane: ControlPlane, after: int, stopping: Callable[[], bool]) -> AsyncIterator[str]:
    yield ": connected\n\n"
    while not stopping():
        found = await run_in_threadpool(plane.store.events, after)
        for event in found:
            after = event.id or after
            yield f"id: {event.id}\nevent: {event.kind}\ndata: {event.model_dump_json()}\n\n"
        if not found:
            await asyncio.sleep(EVENT_POLL_S)
