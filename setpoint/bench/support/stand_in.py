"""A worker that computes nothing, for timing the gateway alone. It streams numbered tokens as vLLM would."""

import asyncio
import sys

import uvloop
from aiohttp import web
from msgspec.json import encode

MODEL = "stand-in"
GAP_S = 0.05


def token(number: int) -> str:
    return f" {number}"


def _event(choices: list[object], **more: object) -> bytes:
    return b"data: %b\n\n" % encode(
        {"id": "c", "object": "text_completion", "model": MODEL, "choices": choices, **more}
    )


async def _complete(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    response, count = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), body["max_tokens"]
    await response.prepare(request)
    for number in range(count):
        if number:
            await asyncio.sleep(GAP_S)
        finish = "length" if number == count - 1 else None
        await response.write(_event([{"index": 0, "text": token(number), "finish_reason": finish}]))
    usage = {"prompt_tokens": len(body["prompt"].split()), "completion_tokens": count}
    await response.write_eof(_event([], usage=usage) + b"data: [DONE]\n\n")
    return response


async def _describe(_: web.Request) -> web.Response:
    return web.json_response({"data": [{"id": MODEL}]})


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(
        [web.post("/v1/completions", _complete), *(web.get(path, _describe) for path in ("/health", "/v1/models"))]
    )
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None, loop=uvloop.new_event_loop()
    )
