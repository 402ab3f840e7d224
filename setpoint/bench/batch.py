"""A batch job beside chat, with every process killed halfway: chat's intent, the engine's load, and each row's result.

Chat arrives at random, at the rate that alone would keep the engine 30% busy. Its intent is a multiple of its idle
time to first token. Both are judged over the time in which the job runs, which leaves out the restart.
"""

import asyncio
import json
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, count, islice, takewhile
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import httpx
import psutil
import typer

from setpoint.bench.flood import IDLE_REQUESTS, apply_intent, calls, p95_s
from setpoint.bench.support.parts import figures_table, require_success
from setpoint.bench.support.servers import Server, setpoint_server
from setpoint.client.rest import Client
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import REFUSED, Failure, print_result, say
from setpoint.traffic.load import Result, open_loop, open_session, send
from setpoint.traffic.prompts import TimedPrompt

CHAT_LOAD, LEAST_BUSY = 0.3, 0.9
CHAT_PROMPT_TOKENS, CHAT_OUTPUT_TOKENS = 32, 8
ROW_PROMPT_TOKENS, ROW_OUTPUT_TOKENS = 12, 4
LONGEST_HALF_S = 900.0
_POLL_S = 0.25


class JobHalf(NamedTuple):
    """The time before the kill, or after the restart."""

    seconds: float
    busy_s: float
    chats: list[Result]
    rows_done: int
    expected_s: float | None  # how long the server said that the job still needed, as the half ended


def main(
    rows: Annotated[int, typer.Option(min=100, max=50_000, help="Rows of the job.")] = 2000,
    times_idle: Annotated[float, typer.Option(min=1, help="Chat's target, as a multiple of its idle TTFT.")] = 5,
    as_json: Json = False,
) -> int:
    """Run a job beside chat on a plain `setpoint serve`. Exits with 1 if a goal is missed."""
    with stop_on_signals(), tempfile.TemporaryDirectory() as folder:
        figures = _measure(Path(folder, "state"), rows, times_idle)
    met = (
        figures["chat_ttft_p95_s"] <= figures["chat_target_s"]
        and figures["busy"] >= LEAST_BUSY
        and figures["rows_at_the_kill"] < rows == figures["rows_with_one_answer"] == figures["results"]
    )
    print_result(as_json, figures | {"met": met}, figures_table(figures, digits=3), "met" if met else "MISSED")
    return 0 if met else REFUSED


def _measure(state: Path, rows: int, times_idle: float) -> dict[str, Any]:
    prompts = calls(CHAT_PROMPT_TOKENS, CHAT_OUTPUT_TOKENS)
    say("starting setpoint serve", stderr=True)
    with setpoint_server({}, state) as server:
        idle_ttft_s, idle_e2e_s = asyncio.run(_idle_s(server, prompts))
        with server.client() as client:
            apply_intent(client, times_idle * idle_ttft_s)
        rate, job = CHAT_LOAD / idle_e2e_s, _create_job(server, rows)
        first = asyncio.run(_beside_chat(server, job, rows // 2, prompts, rate))
        _kill(server)
    say(f"killed every process after {first.rows_done} rows; starting again", stderr=True)
    with setpoint_server({}, state) as server:
        second = asyncio.run(_beside_chat(server, job, rows, prompts, rate))
        results = _results(server, job)
    chats, seconds = first.chats + second.chats, first.seconds + second.seconds
    answers = Counter(each["custom_id"] for each in results if (each["response"] or {}).get("status_code") == 200)
    return {
        "chat_requests_per_s": rate,
        "chat_requests": len(chats),
        "chat_failed": sum(not chat.ok for chat in chats),
        "chat_target_s": times_idle * idle_ttft_s,
        "chat_ttft_p95_s": p95_s(chats, 0, time.monotonic()),
        "busy": (first.busy_s + second.busy_s) / seconds,
        "job_s": seconds,
        "rows_at_the_kill": first.rows_done,
        "expected_after_the_kill_s": first.expected_s,
        "taken_after_the_kill_s": second.seconds,
        "results": len(results),
        "rows_with_one_answer": sum(answers[f"row-{number}"] == 1 for number in range(rows)),
    }


async def _idle_s(server: Server, prompts: Iterator[TimedPrompt]) -> tuple[float, float]:
    """Chat's median time to its first token, and to its last."""
    async with open_session() as session:
        sent = islice(prompts, IDLE_REQUESTS)
        results = [await send(session, server.url, "chat", call.prompt, call.max_tokens) for call in sent]
    require_success(results)
    return statistics.median(each.ttft_s or 0 for each in results), statistics.median(each.e2e_s for each in results)


def _create_job(server: Server, rows: int) -> str:
    """It names no class."""
    endpoint, lines = "/v1/completions", []
    for number, call in enumerate(islice(calls(ROW_PROMPT_TOKENS, ROW_OUTPUT_TOKENS), rows)):
        body = {"prompt": call.prompt, "max_tokens": call.max_tokens, "temperature": 0, "ignore_eos": True}
        lines.append(json.dumps({"custom_id": f"row-{number}", "method": "POST", "url": endpoint, "body": body}))
    upload = {"file": ("rows.jsonl", "\n".join(lines).encode())}
    file = _ask(server, "POST", "/v1/files", data={"purpose": "batch"}, files=upload).json()
    asked = {"input_file_id": file["id"], "endpoint": endpoint, "completion_window": "24h"}
    return str(_ask(server, "POST", "/v1/batches", json=asked).json()["id"])


async def _beside_chat(server: Server, job: str, rows: int, prompts: Iterator[TimedPrompt], rate: float) -> JobHalf:
    """Send chat until the job has answered so many rows."""
    rng = random.Random(rows)
    arrivals = accumulate(rng.expovariate(rate) for _ in count())
    watching = asyncio.create_task(asyncio.to_thread(_watch, server, job, rows))
    timed = (call._replace(arrival_s=at) for at, call in zip(arrivals, prompts, strict=False))
    async with open_session() as session:
        chats = asyncio.create_task(
            open_loop(session, server.url, "chat", takewhile(lambda _: not watching.done(), timed), LONGEST_HALF_S)
        )
        half, ended_at = await watching, time.monotonic()
        sent = [chat for chat in await chats if chat.started < ended_at]
    return half._replace(chats=sent, rows_done=_rows_done(server, job))


def _watch(server: Server, job: str, rows: int) -> JobHalf:
    """The engine's time is counted from the first rows that this server answers."""
    deadline = time.monotonic() + LONGEST_HALF_S

    def wait_for(wanted: int) -> None:
        while _rows_done(server, job) < wanted:
            if time.monotonic() > deadline:
                raise Failure(f"the job had not answered {wanted} rows after {LONGEST_HALF_S:.0f} s")
            time.sleep(_POLL_S)

    with server.client() as client:
        wait_for(min(_rows_done(server, job) + 1, rows))
        began_at, busy_before_s = time.monotonic(), _busy_s(client)
        wait_for(rows)
        seconds, busy_s = time.monotonic() - began_at, _busy_s(client) - busy_before_s
        expected_end = client.batches()[0].expected_end
    return JobHalf(seconds, busy_s, [], rows, expected_end.timestamp() - time.time() if expected_end else None)


def _busy_s(client: Client) -> float:
    return sum(each.busy_s for each in client.usage().classes)


def _rows_done(server: Server, job: str) -> int:
    found = _ask(server, "GET", f"/v1/batches/{job}").json()
    if found["status"] not in ("validating", "in_progress", "completed"):
        raise Failure(f"the job is {found['status']}: {found['errors']}")
    done: int = found["request_counts"]["completed"] + found["request_counts"]["failed"]
    is_ending = found["status"] == "in_progress" and done == found["request_counts"]["total"]
    return done - 1 if is_ending else done  # the last row counts once the results are files


def _results(server: Server, job: str) -> list[dict[str, Any]]:
    found = _ask(server, "GET", f"/v1/batches/{job}").json()
    files = filter(None, (found["output_file_id"], found["error_file_id"]))
    contents = (_ask(server, "GET", f"/v1/files/{file}/content").content for file in files)
    return [json.loads(line) for content in contents for line in content.splitlines()]


def _kill(server: Server) -> None:
    processes = [server.process, *server.process.children(recursive=True)]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _ask(server: Server, method: str, path: str, **options: Any) -> httpx.Response:
    try:
        # There is no TLS on this loopback port, and loading the trusted certificates would cost time at each poll.
        response = httpx.request(method, server.url + path, trust_env=False, verify=False, timeout=60, **options)
        return response.raise_for_status()
    except httpx.HTTPError as error:
        raise Failure(f"{method} {path} failed: {error}") from error
