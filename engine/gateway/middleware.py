"""What every request of the inference port gets: an id, errors in its API's shape, and a line in the access log."""

import re
import time
from contextvars import ContextVar
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.json import encode

from engine.gateway import limits
from engine.gateway.api.http import error_response
from engine.gateway.dialects.messages_writer import error_body
from engine.gateway.dialects.routes import MESSAGES_PATH
from engine.gateway.dialects.translation import explained
from engine.gateway.errors import RequestError, internal_error
from engine.gateway.exchange import CLIENT_LEFT, Exchange, new_request_id
from engine.gateway.measure.access_log import AccessLog

_USABLE_ID = re.compile(rf"[\w.:=/+-]{{1,{limits.REQUEST_ID_CHARS}}}", re.ASCII)
_UNLOGGED = ("/health", "/metrics")


@dataclass(slots=True)
class RequestContext:
    id: str
    exchange: Exchange | None = None  # of a request that generates


current_request = ContextVar[RequestContext]("current_request")


def install(app: web.Application, access_log: AccessLog) -> None:
    @web.middleware
    async def handle(request: web.Request, handler: Handler) -> web.StreamResponse:
        context, started_at, status = RequestContext(_id_for(request)), time.monotonic(), CLIENT_LEFT
        current_request.set(context)
        try:
            response = await _without_errors(request, handler)
            status = response.status
            return response
        finally:
            if exchange := context.exchange:
                access_log.add(context.id, _route(request), status, exchange.arrived_at, exchange.tracker)
            elif request.path not in _UNLOGGED:
                access_log.add(context.id, _route(request), status, started_at, None)

    app.middlewares.append(handle)
    app.on_response_prepare.append(_add_id)


def _id_for(request: web.Request) -> str:
    """A proxy's or a client's own id is kept, so that their logs and ours can be joined."""
    given = request.headers.get("X-Request-Id", "")
    return given if _USABLE_ID.fullmatch(given) else new_request_id()


async def _add_id(request: web.Request, response: web.StreamResponse) -> None:
    context = current_request.get(None)  # aiohttp answers a bad `Expect` header before any middleware
    response.headers["X-Request-Id"] = request_id = context.id if context else _id_for(request)
    if _is_anthropics(request):
        response.headers["request-id"] = request_id


def _route(request: web.Request) -> str:
    resource = request.match_info.route.resource
    return f"{request.method} {resource.canonical if resource else '(unknown)'}"


def _is_anthropics(request: web.Request) -> bool:
    return request.path.startswith(MESSAGES_PATH)


async def _without_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RequestError as error:
        return _error_response(request, error)
    except web.HTTPClientError as error:
        message = f"{error.reason}: {request.method} {request.rel_url.raw_path!a}"
        response = _error_response(request, RequestError(error.status, "invalid", message))
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except Exception as error:
        if request.writer.output_size and request.transport:
            request.transport.abort()  # part of an answer is out, and must not pass for all of it
        return _error_response(request, internal_error(error))


def _error_response(request: web.Request, error: RequestError) -> web.Response:
    response = error_response(error)
    if _is_anthropics(request):
        response.body = encode(error_body(explained(error)) | {"request_id": current_request.get().id})
        response.content_type = "application/json"
    return response
