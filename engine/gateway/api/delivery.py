"""Writes answers and errors to the client."""

import asyncio
import math

from aiohttp import web
from msgspec.json import encode

from engine.gateway import limits
from engine.gateway.api.replies import Reply
from engine.gateway.errors import ApiError
from engine.gateway.upstreams.embedded.generation import Generation

EVENT_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_LONGEST_RETRY_S = 86400


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


def error_response(error: ApiError) -> web.Response:
    response = json_response(error.body(), error.status)
    if error.retry_after_s is not None:
        response.headers["Retry-After"] = str(math.ceil(min(error.retry_after_s, _LONGEST_RETRY_S)))
    if error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def send_whole(request: web.Request, generation: Generation, reply: Reply) -> web.StreamResponse:
    pieces = await generation.take()
    if generation.error:
        raise generation.error
    body = encode(reply.whole(pieces, generation.meter))
    response = web.StreamResponse(headers={"Content-Type": "application/json", "Content-Length": str(len(body))})
    await write(request, response, body, last=True)
    return response


async def send_stream(request: web.Request, generation: Generation, reply: Reply, usage: bool) -> web.StreamResponse:
    """Even the headers wait for the first token, so whatever goes wrong before it still gets its own status."""
    response = web.StreamResponse(headers=EVENT_HEADERS)
    while True:
        pieces = await generation.take()
        last, error = generation.ended, generation.error
        if error and not pieces and not response.prepared:
            raise error
        events = [chunk for piece in pieces if (chunk := reply.chunk(piece))]
        if error:
            events.append(error.body())
        elif last and usage:
            events.append(reply.usage_chunk(generation.meter))
        data = b"".join([b"data: %b\n\n" % encode(event) for event in events])
        if last:
            await write(request, response, data + b"data: [DONE]\n\n", last=True)
            return response
        if data:
            await write(request, response, data, last=False)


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
