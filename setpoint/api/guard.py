"""What every request to the API passes before its body is parsed: the token, and the limit on size."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from planner.overview import Identity
from setpoint.api.problems import problem
from setpoint.credentials import Credentials

MAX_BODY_BYTES = 2 * 2**20
OPEN_PATHS = frozenset({"/health", "/metrics", "/openapi.json"})


def identify(credentials: Credentials, headers: Headers) -> Identity | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return credentials.identify(token.strip().encode("latin-1")) if scheme.lower() == "bearer" else None


class Guard:
    """Every path that is not open needs a token, also one that no route answers. Routes then check the role."""

    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        self._app, self._credentials = app, credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            scope["user"] = identify(self._credentials, Headers(scope=scope))
            if scope["user"] is None:
                advice = "the bearer token is missing, wrong or revoked; set SETPOINT_TOKEN, or use the state folder"
                await problem(401, advice, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
                return
        size = 0

        async def bounded() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB; split it")
            return message

        await self._app(scope, bounded, send)
