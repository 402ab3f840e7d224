"""A scenario against real servers, from an open-loop client in a process apart from them."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from enforcers.config import Configuration
from enforcers.enforcer import Enforcers
from engine.reports import Cursor, StepSample
from intent.files.documents import to_yaml
from setpoint.bench.loop import accuracy
from setpoint.bench.loop.judging import RequestRecord, judge
from setpoint.bench.loop.playback import GRACE_S
from setpoint.bench.loop.rig import real_fleet
from setpoint.bench.loop.scenarios import Arrival, Scenario
from setpoint.bench.support.servers import Server, llama_server, setpoint_server
from setpoint.processes.running import end
from setpoint.terminal.output import Failure
from setpoint.traffic.geometry import percentile
from setpoint.traffic.load import open_session, send

SCENARIOS = ("flood", "long-prompts", "neighbour", "mixed", "mixed-shift")  # that need no link and no small tier
PEER_SLOTS, PEER_SLOT_TOKENS = 16, 2048
PEER_S = 180  # it sheds nothing, so a longer run would only lengthen its queue
_SPIN = "import sys, time\nend = time.monotonic() + float(sys.argv[1])\nwhile time.monotonic() < end: pass"


def planner(scenario: Scenario) -> dict[str, Any]:
    with setpoint_server({}) as server, server.client() as client:
        client.apply(to_yaml(scenario.intents))
        busy_s, began = _own_cpu_s(server), datetime.now(UTC)
        records = asyncio.run(_play(scenario, server.url))
        share = (_own_cpu_s(server) - busy_s) / scenario.seconds
        plans = [plan for plan in client.plans() if plan.proposed_by != "stated"]
    told = [f"{plan.proposed_by} {plan.outcome}: {plan.rationale} {plan.verdict}" for plan in plans]
    times = [(plan.created_at - began).total_seconds() for plan in plans]
    return _figures(scenario, records) | {"plans": told, "plans_at_s": times, "control_plane_cores": share}


def fixed(scenario: Scenario, phases: Sequence[Configuration]) -> dict[str, Any]:
    """With no control plane, so that the worker's reports can show how well the twin foresees the run."""
    steps = list[tuple[float, list[StepSample]]]()
    with real_fleet() as (fleet, _):

        def enforce(configuration: Configuration) -> None:
            if faults := Enforcers(fleet.sockets).reconcile(configuration):
                raise Failure(f"the fixed configuration was refused: {faults}")

        async def listen() -> None:
            began = time.monotonic()
            while await asyncio.sleep(1, True):
                reports = await asyncio.to_thread(fleet.reports, phases[0].workers, Cursor())
                steps.extend((time.monotonic() - began, each.steps) for each in reports.workers.values())

        async def change() -> None:
            await asyncio.sleep(scenario.change_s)
            await asyncio.to_thread(enforce, phases[1])

        async def play() -> list[RequestRecord]:
            listening = asyncio.create_task(listen())
            try:
                return (await asyncio.gather(_play(scenario, fleet.inference_url), change()))[0]
            finally:
                listening.cancel()

        enforce(phases[0])
        records = asyncio.run(play())
    return _figures(scenario, records) | {"twin_errors": accuracy.errors(scenario, phases, records, steps)}


def peer(scenario: Scenario, program: Path, gguf: Path) -> dict[str, Any]:
    threads = psutil.cpu_count(logical=False) or 1
    with llama_server(program, gguf, threads, PEER_SLOTS, PEER_SLOT_TOKENS) as server:
        # It closes a connection after each stream, though it promises to keep it.
        return _figures(scenario, asyncio.run(_play(scenario, server.url, keep_alive=False)))


async def _play(scenario: Scenario, url: str, keep_alive: bool = True) -> list[RequestRecord]:
    records = [RequestRecord(arrival.traffic_class, arrival.at_s, 0) for arrival in scenario.arrivals]

    async def one(session: aiohttp.ClientSession, index: int, arrival: Arrival) -> None:
        result = await send(session, url, *arrival[1:])
        if result.ok and result.ttft_s is not None:
            tpot = (result.e2e_s - result.ttft_s) / max(result.output_tokens - 1, 1)
            tokens = result.prompt_tokens + result.output_tokens
            records[index] = RequestRecord(
                arrival.traffic_class, arrival.at_s, tokens, result.ttft_s, tpot, result.e2e_s
            )

    async with open_session(keep_alive=keep_alive) as session:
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


def _figures(scenario: Scenario, records: list[RequestRecord]) -> dict[str, Any]:
    times = [each.ttft for each in records if each.traffic_class == scenario.intents[0].traffic_class]
    return judge(scenario, records)._asdict() | {"p95_ttft_s": percentile(times, 95), "samples": len(times)}


def _own_cpu_s(server: Server) -> float:
    return float(sum(server.process.cpu_times()[:2]))
