import asyncio
import json
from itertools import repeat

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from setpoint.traffic import load
from setpoint.traffic.load import closed_loop, open_loop, open_session, send
from setpoint.traffic.prompts import TimedPrompt


class Gateway:
    """Answers as the request's class says, once `release` is set."""

    def __init__(self):
        self.bodies, self.open, self.release = [], 0, asyncio.Event()

    async def complete(self, request):
        self.bodies.append(await request.json())
        behaviour = request.headers["X-Setpoint-Class"]
        if behaviour == "shed":
            return web.json_response({"error": {"message": "over the rate"}}, status=429)
        self.open += 1
        try:
            await self.release.wait()
        finally:
            self.open -= 1
        usage = {"prompt_tokens": 3, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 1}}
        last = {"error": {"message": "worker died"}} if behaviour == "fails" else {"choices": [], "usage": usage}
        events = [json.dumps({"choices": [{"text": "a"}]}), json.dumps(last), *["[DONE]"] * (behaviour != "cut")]
        return web.Response(text="".join(f"data: {event}\n\n" for event in events))

    async def until_open(self, count):
        async with asyncio.timeout(60):
            while self.open != count:
                await asyncio.sleep(0.01)


@pytest.fixture
async def gateway():
    gateway, app = Gateway(), web.Application()
    app.router.add_post("/v1/completions", gateway.complete)
    async with TestServer(app) as server, open_session() as gateway.session:
        gateway.url = f"http://127.0.0.1:{server.port}"
        yield gateway


async def test_a_result_holds_the_usage_of_the_stream(gateway):
    gateway.release.set()
    result = await send(gateway.session, gateway.url, "chat", [5, 6, 7], 2)
    assert (result.ok, result.prompt_tokens, result.cached_tokens, result.output_tokens) == (True, 3, 1, 2)
    assert result.ttft_s is not None
    assert gateway.bodies[0].items() >= {"prompt": [5, 6, 7], "max_tokens": 2, "ignore_eos": True}.items()


@pytest.mark.parametrize(
    ("behaviour", "error"),
    [("shed", "HTTP 429: over the rate"), ("fails", "worker died"), ("cut", "the stream ended early")],
)
async def test_a_failure_is_a_result(gateway, behaviour, error):
    gateway.release.set()
    assert (await send(gateway.session, gateway.url, behaviour, [5], 2)).error == error


async def test_an_open_loop_does_not_wait_for_answers_and_is_bounded(gateway, monkeypatch):
    monkeypatch.setattr(load, "MAX_IN_FLIGHT", 3)
    calls, seen = [TimedPrompt(at, [5], 1) for at in (0, 1, 2, 3, 5000)], []
    loop = asyncio.create_task(open_loop(gateway.session, gateway.url, "chat", calls, 1, 1000, seen.append))
    await gateway.until_open(3)
    while not seen:
        await asyncio.sleep(0.01)
    gateway.release.set()
    assert [result.ok for result in await loop] == [False, True, True, True]


async def test_a_closed_loop_holds_its_clients_and_hangs_up_when_cancelled(gateway):
    loop = asyncio.create_task(closed_loop(gateway.session, gateway.url, "chat", repeat(TimedPrompt(0, [5], 1)), 60, 4))
    await gateway.until_open(4)
    loop.cancel()
    await gateway.until_open(0)
    assert len(gateway.bodies) == 4


async def test_a_closed_loop_ends_with_its_calls_or_its_time(gateway):
    gateway.release.set()
    assert len(await closed_loop(gateway.session, gateway.url, "chat", [TimedPrompt(0, [5], 1)] * 7, 60, 2)) == 7
    assert await closed_loop(gateway.session, gateway.url, "chat", repeat(TimedPrompt(0, [5], 1)), 0, 2) == []
