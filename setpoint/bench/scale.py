"""Processor time and memory of a real server at a usual size and at ten times that: intents, queues and streams."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from typing import Annotated, NamedTuple

import aiohttp
import httpx

from setpoint.bench.support.documents import numbered_intents
from setpoint.bench.support.parts import ONLY_PARTS, PartResult, require_success, run_parts
from setpoint.bench.support.scheduling import scheduling_share
from setpoint.bench.support.servers import Server, setpoint_server
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import Failure
from setpoint.traffic import load

FACTOR = 10
MOST_GROWTH = 15
NOISE_BYTES = 2**20  # an allocator's step; a smaller growth counts as this much
WATCHED_S = 10
EVENTS = 50
ScalePart = StrEnum("ScalePart", ["intents", "queue", "streams", "classes", "body", "tenants"])


class Cost(NamedTuple):
    cpu_s: float
    grown_bytes: int


def main(part: Annotated[list[ScalePart] | None, ONLY_PARTS] = None, as_json: Json = False) -> None:
    """Each size gets a server of its own. Exits with 1 if ten times the size costs over 15 times as much."""
    parts: dict[str, Callable[[], PartResult]] = {
        "intents": lambda: _compare(_intents, 100, with_worker=False),
        "queue": lambda: _compare(_queue, 100, with_worker=True),
        "streams": lambda: _compare(_streams, 25, with_worker=False),
        "classes": lambda: _compare(_classes, 1000, with_worker=False),
        "body": lambda: _compare(_body, 400_000, with_worker=True),
        "tenants": scheduling_share,
    }
    with stop_on_signals():
        run_parts(parts, as_json, part)


def _compare(work: Callable[[Server, int], None], usual: int, with_worker: bool) -> PartResult:
    small, large = (_cost(work, size, with_worker) for size in (usual, FACTOR * usual))
    time_growth = large.cpu_s / small.cpu_s
    memory_growth = max(large.grown_bytes, NOISE_BYTES) / max(small.grown_bytes, NOISE_BYTES)
    figures: dict[str, float] = {"usual_size": usual, "time_growth": time_growth, "memory_growth": memory_growth}
    for size, cost in (("usual", small), ("tenfold", large)):
        figures |= {f"{size}_{name}": value for name, value in cost._asdict().items()}
    met = max(time_growth, memory_growth) <= MOST_GROWTH
    return PartResult(f"{FACTOR} times the size costs at most {MOST_GROWTH} times as much", met, figures)


def _cost(work: Callable[[Server, int], None], size: int, with_worker: bool) -> Cost:
    """What the work costs all the server's processes. A first run at size 1 keeps one-time costs out of it."""
    workers = [{"name": "w0", "device": "cpu", "threads": 1}] * with_worker
    with setpoint_server({"workers": workers, "planner": {"mode": "frozen"}, "pin": {"weights": "int8"}}) as server:
        work(server, 1)
        cpu_s, resident = server.cpu_s(), server.own_bytes() + server.children_bytes()
        work(server, size)
        return Cost(server.cpu_s() - cpu_s, server.own_bytes() + server.children_bytes() - resident)


def _intents(server: Server, count: int) -> None:
    """Apply them, and have them judged and listed each second."""
    with server.client() as client:
        client.apply(numbered_intents(count))
        for _ in range(WATCHED_S if count > 1 else 1):
            client.status()
            time.sleep(1)


def _queue(server: Server, count: int) -> None:
    """Streamed requests that all arrive at once."""

    async def flood() -> list[load.Result]:
        async with load.open_session() as session:
            return await asyncio.gather(*(load.send(session, server.url, "default", [n], 2) for n in range(count)))

    require_success(asyncio.run(flood()))


def _streams(server: Server, count: int) -> None:
    """Opens so many streams of events, which all receive the same events."""
    headers, endless = {"Authorization": f"Bearer {server.token}"}, httpx.Limits(max_connections=None)
    with ExitStack() as stack:
        client = stack.enter_context(server.client())
        http = stack.enter_context(httpx.Client(headers=headers, limits=endless, trust_env=False, timeout=60))
        url = f"{server.control_url}/api/v1/events"
        streams = [stack.enter_context(http.stream("GET", url)).raise_for_status().iter_lines() for _ in range(count)]
        for _ in range(EVENTS):
            client.freeze()
        last = f"id: {client.events(limit=1)[0].id}"
        if not all(last in lines for lines in streams):
            raise Failure("a stream ended before its last event")


def _classes(server: Server, count: int) -> None:
    """Requests that each name another class with no intent."""

    async def ask() -> None:
        async with aiohttp.ClientSession() as session:
            for number in range(count):
                await load.send(session, server.url, f"unknown-{number}", [1], 1)

    asyncio.run(ask())


def _body(server: Server, size: int) -> None:
    """Chat requests of so many bytes, which are parsed, rendered and found too long for the context."""
    messages = [{"role": "user", "content": "word " * 200}] * -(-size // 1035)
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
        body = {"messages": messages, "max_tokens": 10**6}
        statuses = {http.post("/v1/chat/completions", json=body).status_code for _ in range(5)}
    if statuses != {400}:
        raise Failure(f"the gateway answered {statuses} where 400 was due")
