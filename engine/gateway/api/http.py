"""Reads a request's body and writes its response, within the limits on size and time."""

import asyncio
import math
from collections.abc import Callable

from aiohttp import web
from msgspec.json import encode

from engine.gateway import limits
from engine.gateway.errors import RequestError, UpstreamError, invalid

EVENT_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
DONE_EVENT = b"data: [DONE]\n\n"
_MAX_RETRY_S = 32 * 86400  # a month's budget may take that long


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


def error_response(error: RequestError) -> web.Response:
    if isinstance(error, UpstreamError):
        return web.Response(body=error.encoded(), status=error.status, headers=error.headers)
    response = json_response(error.body(), error.status)
    if error.retry_after_s is not None:
        response.headers["Retry-After"] = str(math.ceil(min(error.retry_after_s, _MAX_RETRY_S)))
    if error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def event(data: bytes) -> bytes:
    """One server-sent event."""
    return b"data: %b\n\n" % data


async def receive(request: web.Request, reserve: Callable[[int], None], max_bytes: int) -> bytes:
    """`reserve` is told how large the body has become before that memory is taken, and may raise a RequestError."""

    def make_room(size_bytes: int) -> None:
        if size_bytes > max_bytes:
            raise RequestError(413, "invalid", f"the body is over the limit of {max_bytes} bytes")
        reserve(size_bytes)

    make_room(request.content_length or 0)
    data = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_WAIT_S):
            async for chunk in request.content.iter_any():
                make_room(len(data) + len(chunk))
                data += chunk
    except web.RequestPayloadError:
        raise invalid("the body does not match its Content-Encoding or Transfer-Encoding") from None
    except TimeoutError:
        raise RequestError(408, "invalid", f"the body did not arrive within {limits.BODY_WAIT_S} s") from None
    if len(data) > limits.BODY_BYTES and data.count(b",") > limits.JSON_COMMAS:  # so many values would stall streams
        raise RequestError(413, "invalid", f"the body has more than {limits.JSON_COMMAS} commas")
    return bytes(data)


async def write(request: web.Request, response: web.StreamResponse, data: bytes, last: bool) -> None:
    """Raises ConnectionError if the client has gone, or has stopped reading."""
    if not response.prepared:
        await response.prepare(request)
    try:
        async with asyncio.timeout(limits.READER_STALL_S):
            await (response.write_eof(data) if last else response.write(data))
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        raise ConnectionError("the client stopped reading") from None
