"""Routes that show what is going on: workers, links, series and events."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated

from fastapi import Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from planner.assurance.assurance import POINTS_KEPT
from setpoint.api.guard import identify
from setpoint.api.routes import During, Paged, Plane, Viewer, api_router
from setpoint.schemas import AllSeries, Events, Links, Workers
from setpoint.storage.store import LARGEST_ID, Store

EVENT_POLL_S = 0.5
KEEP_ALIVE_S = 15.0

router = api_router("watching")


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


@router.get("/workers")
def list_workers(_: Viewer, plane: Plane) -> Workers:
    return Workers(workers=plane.workers())


@router.get("/links")
def list_links(_: Viewer, plane: Plane) -> Links:
    return Links(links=plane.links())


@router.get("/series")
def list_series(
    _: Viewer,
    plane: Plane,
    intent: Annotated[list[str], Query(default_factory=list, description="Only these; by default all.")],
    seconds: Annotated[int, Query(ge=1, description=f"At most {POINTS_KEPT} are kept.")] = 120,
) -> AllSeries:
    """Each objective's last minutes, a point a second."""
    return AllSeries(series=plane.series(min(seconds, POINTS_KEPT), [name.lower() for name in intent]))


@router.get("/events/recent")
def list_events(
    _: Viewer, plane: Plane, page: Paged, period: During, after: Annotated[int, Query(ge=0, le=LARGEST_ID)] = 0
) -> Events:
    """The latest events whose ids are above `after`, oldest first."""
    return Events(events=page.of(lambda limit, before: plane.store.latest_events(limit, after, before, period)))


@router.get("/events", response_class=EventStream)
def stream_events(
    _: Viewer, plane: Plane, request: Request, last_event_id: Annotated[int, Header(ge=0, le=LARGEST_ID)] = 0
) -> StreamingResponse:
    """Server-sent events: those that are kept after `Last-Event-ID`, then new ones as they happen."""
    state = request.app.state

    def may_continue() -> bool:
        return not state.stopping() and identify(state.credentials, request.headers) is not None

    return EventStream(_events(plane.store, last_event_id, may_continue), headers={"Cache-Control": "no-store"})


async def _events(store: Store, after: int, may_continue: Callable[[], bool]) -> AsyncIterator[str]:
    yield ": connected\n\n"
    kept_alive_at, caught_up_with = time.monotonic(), -1
    while True:
        writes = store.database.writes
        found = [] if writes == caught_up_with else await run_in_threadpool(store.events, after)
        if not may_continue():  # after the read, so that a revoked token never learns of a later event
            return
        for event in found:
            after = event.id
            yield f"id: {event.id}\nevent: {event.kind}\ndata: {event.model_dump_json()}\n\n"
        if time.monotonic() - kept_alive_at > KEEP_ALIVE_S:
            kept_alive_at = time.monotonic()
            yield ": alive\n\n"
        if not found:
            caught_up_with = writes
            await asyncio.sleep(EVENT_POLL_S)
