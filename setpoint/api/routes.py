"""What the routes under /api/v1 share: the control plane, the caller's role and concurrency limit, and paging."""

from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Annotated, Any, Protocol, TypeVar, get_args

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer, SecurityScopes
from starlette.requests import ClientDisconnect

from intent.period import Period
from planner.api.overview import AccessRole, Identity
from setpoint.control.plane import ControlPlane
from setpoint.storage.store import LARGEST_ID

MAX_PAGE = 1000
ROLES: tuple[str, ...] = get_args(AccessRole)  # each may do all that those before it may

# The guard has checked the token; this only declares it in the OpenAPI document.
_Bearer = Annotated[object, Depends(HTTPBearer(auto_error=False, scheme_name="token"))]


async def _plane(request: Request) -> ControlPlane:
    plane: ControlPlane = request.app.state.plane
    return plane


async def _caller(needed: SecurityScopes, request: Request, _: _Bearer) -> Identity:
    return _require_role(request, needed.scopes[-1])


async def _editor(needed: SecurityScopes, request: Request, _: _Bearer, dry_run: bool = False) -> Identity:
    return _require_role(request, "viewer" if dry_run else needed.scopes[-1])


def _require_role(request: Request, role: str) -> Identity:
    caller: Identity = request.user
    if ROLES.index(caller.role) < ROLES.index(role):
        cause = f"this needs the role {role}, and the token {caller.name} has the role {caller.role}"
        raise HTTPException(403, f"{cause}; ask an admin for another")
    return caller


Plane = Annotated[ControlPlane, Depends(_plane)]
Viewer = Annotated[Identity, Security(_caller, scopes=["viewer"])]
Operator = Annotated[Identity, Security(_caller, scopes=["operator"])]
Editor = Annotated[Identity, Security(_editor, scopes=["operator"])]  # or a viewer, on a dry run
Admin = Annotated[Identity, Security(_caller, scopes=["admin"])]


class _LimitedRoute(APIRoute):
    """Limits a caller's concurrent handlers. No slot is held while the body arrives or while the answer is sent."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def limited(request: Request) -> Response:
            try:
                await request.body()
            except ClientDisconnect:
                raise HTTPException(400, "the client hung up before its body had arrived") from None
            async with request.scope["limiter"].slots:
                return await handle(request)

        return limited


def api_router(tag: str) -> APIRouter:
    return APIRouter(prefix="/api/v1", tags=[tag], route_class=_LimitedRoute)


_Time = Annotated[
    str | None, Query(max_length=64, description="How long ago, such as `12h`, or a time; UTC if it names no zone.")
]


async def _period(since: _Time = None, until: _Time = None) -> Period:
    return Period.read(since, until, datetime.now(UTC))


During = Annotated[Period, Depends(_period)]


class _Numbered(Protocol):
    @property
    def id(self) -> int: ...


Item = TypeVar("Item", bound=_Numbered)


class Pagination:
    """The latest `limit` items that are numbered below `before`. A Link header names the page of older ones."""

    def __init__(
        self,
        request: Request,
        response: Response,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
        before: Annotated[int, Query(ge=1, le=LARGEST_ID, description="Only items with a lower id.")] = LARGEST_ID,
    ) -> None:
        self._request, self._response, self._limit, self._before = request, response, limit, before

    def of(self, latest: Callable[[int, int], list[Item]]) -> list[Item]:
        """The page. `latest` takes a limit and `before`, and returns the items oldest first."""
        items = latest(self._limit + 1, self._before)
        if len(items) > self._limit:
            link_next(self._request, self._response, before=items[1].id)
        return items[-self._limit :]


Paged = Annotated[Pagination, Depends()]


def link_next(request: Request, response: Response, **cursor: int | str) -> None:
    url = request.url.include_query_params(**cursor)
    response.headers["Link"] = f'<{url.path}?{url.query}>; rel="next"'
