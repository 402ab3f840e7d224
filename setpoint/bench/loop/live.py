"""A scenario against real servers, from an open-loop client in a process apart from them."""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from enforcers.config import Settings
from intent.documents import to_yaml
from planner.memory import PlannerState, StoredIntent
from setpoint.bench.loop import contenders
from setpoint.bench.loop.judging import Record, judge
from setpoint.bench.loop.scenarios import Arrival, Scenario
from setpoint.bench.loop.world import GRACE_S
from setpoint.bench.ranks import percentile
from setpoint.bench.servers import Server, llama_server, setpoint_server
from setpoint.client import Client
from setpoint.processes import end
from setpoint.store import Store
from setpoint.traffic.load import open_session, send

SCENARIOS = ("flood", "long-prompts", "neighbour")  # those that need no link, and so can be put to llama-server too
PEER_SLOTS, PEER_SLOT_TOKENS = 16, 2048
_SPIN = "import sys, time\nend = time.monotonic() + float(sys.argv[1])\nwhile time.monotonic() < end: pass"


def planner(scenario: Scenario) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, setpoint_server(Path(folder), {}) as server:
        with Client(server.control_url, server.token) as client:
            client.apply(to_yaml(scenario.intents))
            busy_s = _own_cpu_s(server)
            records = asyncio.run(_play(scenario, server.url))
            share = (_own_cpu_s(server) - busy_s) / scenario.seconds
            plans = [plan for plan in client.plans() if plan.proposed_by != "stated"]
        told = [f"{plan.proposed_by} {plan.outcome}: {plan.rationale} {plan.verdict}" for plan in plans]
    return _figures(scenario, records) | {"plans": told, "control_plane_cores": share}


def fixed(scenario: Scenario, tuning: Settings) -> dict[str, Any]:
    """Also the twin's errors: the same run on the virtual cluster, which knows only the worker's first profile."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "state").mkdir(mode=0o700)
        store = Store(Path(folder, "state", "setpoint.db"))
        store.save_intents((StoredIntent(intent, 1) for intent in scenario.intents), ())
        store.save(PlannerState(tuning=tuning, frozen=True))
        store.close()
        with setpoint_server(Path(folder), {}) as server:
            records = asyncio.run(_play(scenario, server.url))
    foreseen = contenders.fixed(scenario, 0, tuning)
    halves = [half for half in (0, 1) if scenario.conditions(half * scenario.seconds).slowdown == 1]
    pairs = [(_half(scenario, records, half), _half(scenario, foreseen, half)) for half in halves]
    errors = {
        name: [abs(twin[name] / real[name] - 1) for real, twin in pairs] for name in ("p95_ttft_s", "tokens_per_s")
    }
    return _figures(scenario, records) | {"twin_errors": errors}


def peer(scenario: Scenario, program: Path, gguf: Path) -> dict[str, Any]:
    threads = psutil.cpu_count(logical=False) or 1
    with (
        tempfile.TemporaryDirectory() as folder,
        llama_server(Path(folder), program, gguf, threads, PEER_SLOTS, PEER_SLOT_TOKENS) as server,
    ):
        return _figures(scenario, asyncio.run(_play(scenario, server.url)))


async def _play(scenario: Scenario, url: str) -> list[Record]:
    records = [Record(arrival.traffic_class, arrival.at_s, 0) for arrival in scenario.arrivals]

    async def one(session: aiohttp.ClientSession, index: int, arrival: Arrival) -> None:
        result = await send(session, url, *arrival[1:])
        if result.ok and result.ttft_s is not None:
            tpot = (result.e2e_s - result.ttft_s) / max(result.output_tokens - 1, 1)
            tokens = result.prompt_tokens + result.output_tokens
            records[index] = Record(arrival.traffic_class, arrival.at_s, tokens, result.ttft_s, tpot, result.e2e_s)

    async with open_session() as session:
        start, tasks, has_neighbour = time.monotonic(), [], False
        with ExitStack() as stack:
            for index, arrival in enumerate(scenario.arrivals):
                await asyncio.sleep(start + arrival.at_s - time.monotonic())
                if scenario.conditions(arrival.at_s).slowdown > 1 and not has_neighbour:
                    has_neighbour = stack.enter_context(_neighbour(scenario.seconds))
                tasks.append(asyncio.create_task(one(session, index, arrival)))
            await asyncio.wait(tasks, timeout=GRACE_S)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return records


@contextmanager
def _neighbour(most_s: float) -> Iterator[bool]:
    """Spins on half of the cores."""
    command = [sys.executable, "-c", _SPIN, str(most_s)]
    spinners = [psutil.Popen(command, stdin=subprocess.DEVNULL) for _ in range(max((psutil.cpu_count() or 1) // 2, 1))]
    try:
        yield True
    finally:
        end(spinners)


def _figures(scenario: Scenario, records: list[Record]) -> dict[str, Any]:
    times = [each.ttft for each in records if each.traffic_class == scenario.intents[0].traffic_class]
    return judge(scenario, records)._asdict() | {"p95_ttft_s": percentile(times, 95), "samples": len(times)}


def _half(scenario: Scenario, records: list[Record], half: int) -> dict[str, float]:
    start, span = half * scenario.seconds / 2, scenario.seconds / 2
    own = (each for each in records if each.traffic_class == scenario.intents[0].traffic_class)
    return {
        "p95_ttft_s": percentile([each.ttft for each in own if start <= each.at_s < start + span], 95),
        "tokens_per_s": sum(each.tokens for each in records if start <= each.at_s + each.e2e < start + span) / span,
    }


def _own_cpu_s(server: Server) -> float:
    return float(sum(server.process.cpu_times()[:2]))
