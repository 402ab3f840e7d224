"""What every request to the API passes before its body is parsed: the token, and the limits on rate, size and time."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from planner.api.overview import Identity
from setpoint.access.credentials import Credentials
from setpoint.api import limits
from setpoint.api.problems import problem
from setpoint.api.rate_limiter import RateLimiter

OPEN_PATHS = frozenset({"/metrics", "/openapi.json"})
_HEALTH, _EVENTS = "/health", "/api/v1/events"
_NO_TOKEN = "the bearer token is missing, wrong, expired or revoked; set SETPOINT_TOKEN, or use the state folder"


def identify(credentials: Credentials, headers: Headers) -> Identity | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return credentials.identify(token.strip().encode("latin-1")) if scheme.lower() == "bearer" else None


class Guard:
    """Every path that is not open needs a token, also one that no route answers. Routes then check the role."""

    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        self._app, self._credentials = app, credentials
        self._limiters: dict[str, RateLimiter] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == _HEALTH:  # a refusal there would pass for a dead server
            return await self._app(scope, receive, send)
        caller = scope["path"]
        if caller not in OPEN_PATHS:
            scope["user"] = identify(self._credentials, Headers(scope=scope))
            if scope["user"] is None:
                return await problem(401, _NO_TOKEN, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
            caller = f"the token {scope['user'].name}"
        now, is_stream = time.monotonic(), scope["path"] == _EVENTS
        limiter = scope["limiter"] = self._limiters.setdefault(caller, RateLimiter(now))
        if cause := limiter.begin(now, is_stream):
            return await problem(429, f"{caller} {cause}; try again soon", {"Retry-After": "1"})(scope, receive, send)
        try:
            await _abandon_if_unread(self._app, scope, _Body(scope, receive).receive, send)
        finally:
            limiter.end(is_stream)


class _Body:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._receive, self._size = receive, 0
        stated = Headers(scope=scope).get("content-length", "")
        self._stated = float(stated) if stated.isdecimal() else 0
        self._deadline: float | None = asyncio.get_running_loop().time() + limits.BODY_WAIT_S

    async def receive(self) -> Message:
        self._check(self._stated)
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive within {limits.BODY_WAIT_S} s") from None
        if not message.get("more_body"):
            self._deadline = None  # whoever asks again is waiting for a hang-up
        self._size += len(message.get("body", b""))
        self._check(self._size)
        return message

    @staticmethod
    def _check(size: float) -> None:
        if size > limits.BODY_BYTES:
            raise HTTPException(413, f"the body is larger than {limits.BODY_BYTES // 2**20} MiB; split it")


async def _abandon_if_unread(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """An answer that the client has stopped reading is abandoned, and the server then closes its connection."""

    async def send_with_timeout(message: Message) -> None:
        stall.reschedule(asyncio.get_running_loop().time() + limits.READER_STALL_S)
        await send(message)
        stall.reschedule(None)

    try:
        async with asyncio.timeout(None) as stall:
            await app(scope, receive, send_with_timeout)
    except TimeoutError:
        if not stall.expired():
            raise
