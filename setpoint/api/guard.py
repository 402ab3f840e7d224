"""What every request to the API passes before its body is parsed: the token, and the limit on size."""

import hmac

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from setpoint.api.problems import problem

MAX_BODY_BYTES = 2 * 2**20
OPEN_PATHS = frozenset({"/health", "/metrics", "/openapi.json"})


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS and not self._admits(Headers(scope=scope)):
            advice = "the bearer token is missing or wrong; set SETPOINT_TOKEN, or use the server's state folder"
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

    def _admits(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._token)
