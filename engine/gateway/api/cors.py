"""Lets web pages from the origins that the cluster file names call the inference port from a browser."""

from collections.abc import Collection

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from engine.gateway.errors import RequestError

_PREFLIGHT_KEPT_S = 600


def allow_origins(app: web.Application, origins: Collection[str]) -> None:
    def is_allowed(request: web.Request) -> bool:
        return hdrs.ORIGIN in request.headers and ("*" in origins or request.headers[hdrs.ORIGIN] in origins)

    @web.middleware
    async def answer_preflight(request: web.Request, handler: Handler) -> web.StreamResponse:
        """A browser sends no key with it."""
        if request.method != hdrs.METH_OPTIONS or hdrs.ORIGIN not in request.headers:
            return await handler(request)
        if not is_allowed(request):
            origin = request.headers[hdrs.ORIGIN]
            raise RequestError(403, "invalid", f"the origin {origin!a} is not among the cluster file's corsOrigins")
        response = web.Response(status=204)
        response.headers[hdrs.ACCESS_CONTROL_ALLOW_METHODS] = "GET, POST, DELETE"
        response.headers[hdrs.ACCESS_CONTROL_MAX_AGE] = str(_PREFLIGHT_KEPT_S)
        if (asked := request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS)) and asked.isascii():
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_HEADERS] = asked
        return response

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.add(hdrs.VARY, "Origin")
        if is_allowed(request):
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = "*" if "*" in origins else request.headers[hdrs.ORIGIN]
            response.headers[hdrs.ACCESS_CONTROL_EXPOSE_HEADERS] = "*"

    app.middlewares.append(answer_preflight)
    if origins:
        app.on_response_prepare.append(add_headers)
