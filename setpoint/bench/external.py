"""Chat under a flood of batch requests on an unmodified llama-server, without Setpoint and behind it."""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import aiohttp
import typer

from setpoint.bench import flood
from setpoint.bench.parts import Result, run_parts
from setpoint.bench.servers import HOST, Server, running, setpoint_server
from setpoint.cli.options import Json
from setpoint.client import Client
from setpoint.machine import free_port
from setpoint.serve import stop_on_signals
from setpoint.traffic.load import REQUEST_TIMEOUT_S, closed_loop, open_loop
from setpoint.traffic.prompts import Call

_WORD_TOKENS = range(1000, 2000)  # lower ones may be answered with half a character, on which llama-server fails


def main(
    llama_server: Annotated[Path, typer.Option(envvar="LLAMA_SERVER", exists=True, help="The llama-server program.")],
    gguf: Annotated[
        Path, typer.Option("--llama-gguf", envvar="LLAMA_GGUF", exists=True, help="The model that it serves.")
    ],
    times_idle: Annotated[float, typer.Option(min=1, help="The target, as a multiple of chat's idle TTFT.")] = 25,
    chat_prompt: Annotated[int, typer.Option(min=1, max=1024, help="Tokens in a chat prompt.")] = 16,
    chat_output: Annotated[int, typer.Option(min=1, max=1024, help="Tokens in a chat answer.")] = 8,
    batch_output: Annotated[int, typer.Option(min=1, max=1024, help="Tokens in a batch answer.")] = 32,
    seconds: Annotated[float, typer.Option(min=20, max=600, help="Of measuring, without Setpoint and with it.")] = 45,
    as_json: Json = False,
) -> None:
    """Flood llama-server with its default flags, then do so through the gateway. Exits with 1 if a goal is missed."""
    chat = flood.calls(chat_prompt, chat_output, _WORD_TOKENS)
    batch = flood.calls(flood.BATCH_PROMPT_TOKENS, batch_output, _WORD_TOKENS)
    port = free_port()
    url, command = f"http://{HOST}:{port}", [llama_server.absolute(), "--model", gguf, "--host", HOST, "--port", port]
    spec = {"model": gguf.stem, "workers": [{"name": "old", "engine": "llama.cpp", "url": url}]}
    with stop_on_signals(), tempfile.TemporaryDirectory() as folder:

        def measure() -> Result:
            with running("llama-server", command, Path(folder, "llama-server.log"), port):
                idle_s, without = asyncio.run(_alone(url, chat, batch, seconds))
                with setpoint_server(Path(folder), spec) as server:
                    behind = asyncio.run(_behind(server, chat, batch, times_idle * idle_s, seconds))
            return _judged(idle_s, times_idle, without, behind)

        run_parts({"flood": measure}, as_json)


def _session() -> aiohttp.ClientSession:
    """llama-server closes a connection after each stream, and the next request on it would be lost."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_S))


async def _flood(
    url: str, chat: Iterator[Call], batch: Iterator[Call], unmeasured_s: float, seconds: float
) -> dict[str, Any]:
    start, paced = time.monotonic() + unmeasured_s, (call._replace(arrival_s=at) for at, call in zip(count(), chat))
    async with _session() as session:
        chats, batches = await asyncio.gather(
            open_loop(session, url, "chat", paced, unmeasured_s + seconds),
            closed_loop(session, url, "batch", batch, unmeasured_s + seconds, flood.FLOOD_CLIENTS),
        )
    return {
        "p95_s": flood.p95_s(chats, start, start + seconds),
        "batch_tokens_s": flood.tokens_per_s(batches, start, start + seconds),
        "errors": sum(not result.ok for result in [*chats, *batches]),
    }


async def _alone(url: str, chat: Iterator[Call], batch: Iterator[Call], seconds: float) -> tuple[float, dict[str, Any]]:
    async with _session() as session:
        idle_s = await flood.idle_ttft_s(session, url, chat)
    return idle_s, await _flood(url, chat, batch, flood.RAMP_S, seconds)


async def _behind(
    server: Server, chat: Iterator[Call], batch: Iterator[Call], target_s: float, seconds: float
) -> dict[str, Any]:
    """Only the intent is given. The planner finds the limits, and is measured from its deadline on."""
    figures, outcome = await asyncio.gather(
        _flood(server.url, chat, batch, flood.RAMP_S + flood.DEADLINE_S, seconds),
        asyncio.to_thread(flood.apply_and_watch, server, target_s, time.monotonic() + flood.RAMP_S),
    )
    with Client(server.control_url, server.token) as client:
        advice = [each.external.advice.text for each in client.workers() if each.external and each.external.advice]
        predicted = [value for plan in client.plans() if plan.stands for value in plan.predicted.values()]
    return figures | outcome | {"predicted_p95_s": predicted[-1] if predicted else None, "advice": advice}


def _judged(idle_s: float, times_idle: float, without: dict[str, Any], behind: dict[str, Any]) -> Result:
    kept = behind["batch_tokens_s"] / max(without["batch_tokens_s"], 1e-9)
    figures: dict[str, object] = {"idle_s": idle_s, "target_s": times_idle * idle_s, "batch_kept": kept}
    for name, own in (("without", without), ("with", behind)):
        figures |= {f"{name}_{figure}": value for figure, value in {"times_idle": own["p95_s"] / idle_s, **own}.items()}
    met = behind["p95_s"] <= times_idle * idle_s and kept >= flood.BATCH_KEPT
    return Result(f"chat's p95 TTFT within {times_idle:g} times idle, and batch keeps 60%", met, figures)
