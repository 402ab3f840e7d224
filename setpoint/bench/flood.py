"""Chat's time to first token under a flood of batch requests, before and after an intent, seen by a client."""

import asyncio
import math
import random
import statistics
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Annotated, Any

import aiohttp
import typer

from planner.model.plan import Plan
from setpoint.bench.support.documents import document
from setpoint.bench.support.parts import figures_table
from setpoint.bench.support.servers import Server, setpoint_server
from setpoint.client.rest import Client
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import REFUSED, Failure, print_json, say
from setpoint.traffic.geometry import percentile
from setpoint.traffic.load import Result, closed_loop, open_loop, open_session, send
from setpoint.traffic.prompts import END_TOKEN, FIRST_TOKEN, TimedPrompt

FLOOD_CLIENTS, BATCH_PROMPT_TOKENS, IDLE_REQUESTS = 8, 400, 10
APPLYING_S = 5.0  # at most; the load goes on for that much longer
BATCH_KEPT = 0.6
RAMP_S = 10.0  # until the flood's clients are out of step with each other
ChatPrompt = Annotated[int, typer.Option(min=1, max=1024, help="Tokens in a chat prompt.")]
ChatOutput = Annotated[int, typer.Option(min=1, max=1024, help="Tokens in a chat answer.")]
BatchOutput = Annotated[int, typer.Option(min=1, max=1024, help="Tokens in a batch answer.")]


def main(
    times_idle: Annotated[float, typer.Option(min=1, help="The target, as a multiple of chat's idle TTFT.")] = 5,
    chat_prompt: ChatPrompt = 16,
    chat_output: ChatOutput = 8,
    batch_output: BatchOutput = 32,
    seconds: Annotated[float, typer.Option(min=20, max=600, help="Of measuring, before and after.")] = 45,
    as_json: Json = False,
) -> int:
    """Flood a plain `setpoint serve`, then apply an intent. Exits with 1 if a goal is missed."""
    chat, batch = calls(chat_prompt, chat_output), calls(BATCH_PROMPT_TOKENS, batch_output)
    say("starting setpoint serve", stderr=True)
    with stop_on_signals(), setpoint_server({}) as server:
        figures = asyncio.run(_measure(server, chat, batch, times_idle, seconds))
    met = (
        figures["p95_after_s"] <= figures["target_s"]
        and figures["met_after_s"] is not None
        and figures["batch_kept"] >= BATCH_KEPT
    )
    if as_json:
        print_json(figures | {"met": met})
    else:
        say(figures_table(figures, digits=3), "met" if met else "MISSED")
    return 0 if met else REFUSED


def calls(prompt_tokens: int, output_tokens: int, ids: range = range(FIRST_TOKEN, END_TOKEN)) -> Iterator[TimedPrompt]:
    """One a second, with nothing in common that a cache could keep."""
    rng = random.Random(f"{prompt_tokens} {output_tokens}")
    return (TimedPrompt(at, rng.choices(ids, k=prompt_tokens), output_tokens) for at in count())


async def _measure(
    server: Server, chat: Iterator[TimedPrompt], batch: Iterator[TimedPrompt], times_idle: float, seconds: float
) -> dict[str, Any]:
    async with open_session() as session:
        idle_s = await idle_ttft_s(session, server.url, chat)
        duration_s = RAMP_S + seconds + APPLYING_S + seconds
        paced = (call._replace(arrival_s=call.arrival_s - IDLE_REQUESTS) for call in chat)
        before = time.monotonic() + RAMP_S
        say(f"flooding for {duration_s:.0f} s", stderr=True)
        chats, batches, (after, outcome) = await asyncio.gather(
            open_loop(session, server.url, "chat", paced, duration_s),
            closed_loop(session, server.url, "batch", batch, duration_s, FLOOD_CLIENTS),
            asyncio.to_thread(apply_and_watch, server, times_idle * idle_s, before + seconds, seconds),
        )
    rates = [tokens_per_s(batches, start, start + seconds) for start in (before, after)]
    return {
        "idle_s": idle_s,
        "target_s": times_idle * idle_s,
        "p95_before_s": p95_s(chats, before, before + seconds),
        "p95_after_s": p95_s(chats, after, after + seconds),
        "batch_before_tokens_s": rates[0],
        "batch_after_tokens_s": rates[1],
        "batch_kept": rates[1] / rates[0],
        **outcome,
    }


async def idle_ttft_s(session: aiohttp.ClientSession, url: str, chat: Iterator[TimedPrompt]) -> float:
    results = [await send(session, url, "chat", call.prompt, call.max_tokens) for call in islice(chat, IDLE_REQUESTS)]
    if failed := [result for result in results if not result.ok]:
        raise Failure(f"the idle server failed a request: {failed[0].error}")
    return statistics.median(result.ttft_s or 0 for result in results)


def apply_intent(client: Client, target_s: float) -> None:
    client.apply(document("chat", priority="high", objectives=[f"ttft p95 <= {math.floor(target_s * 1000)}ms"]))


def apply_and_watch(server: Server, target_s: float, at: float, seconds: float) -> tuple[float, dict[str, Any]]:
    """Applies the intent at the time `at`, and watches its status. A `met` that is lost again does not count.

    Returns the time at which the server acknowledged the intent, and what followed.
    """
    time.sleep(at - time.monotonic())
    with server.client() as client:
        apply_intent(client, target_s)
        applied_at, since_s = time.monotonic(), None
        if applied_at - at > APPLYING_S:
            raise Failure(f"applying the intent took {applied_at - at:.0f} s, which voids the figures")
        while (elapsed_s := time.monotonic() - applied_at) < seconds:
            since_s = (since_s or elapsed_s) if client.intent("chat").holds_now else None
            time.sleep(1)
        plans = client.plans()
    return applied_at, {"met_after_s": since_s, "plans": [_told(plan, plans[0]) for plan in plans[1:]]}


def _told(plan: Plan, first: Plan) -> str:
    after_s = (plan.created_at - first.created_at).total_seconds()
    changes = ", ".join(f"{change.knob}={change.after}" for change in plan.changes)
    return f"{after_s:.0f} s, {plan.proposed_by}, {plan.outcome}: {plan.rationale} {changes}. {plan.verdict}"


def p95_s(results: list[Result], start: float, end: float) -> float:
    """Nearest rank, of the requests sent in that time. A failure is a miss."""
    times = [each.ttft_s if each.ok and each.ttft_s else math.inf for each in results if start <= each.started < end]
    return percentile(times, 95)


def tokens_per_s(results: list[Result], start: float, end: float) -> float:
    """Each request's prompt and output tokens, spread evenly over its life, since requests end in bunches."""
    shares = ((each, min(each.started + each.e2e_s, end) - max(each.started, start)) for each in results if each.ok)
    tokens = sum((each.prompt_tokens + each.output_tokens) * max(span, 0) / each.e2e_s for each, span in shares)
    return tokens / (end - start)
