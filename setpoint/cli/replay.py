"""The run and the report of `setpoint replay`."""

import asyncio
import os
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

import aiohttp
import typer
from rich.progress import Progress

from intent.errors import InputError
from setpoint.access.secrets import from_environment
from setpoint.client.connection import CONNECT_TIMEOUT_S, base_url, trusting
from setpoint.terminal.output import INTERRUPTED, REFUSED, Failure, console, print_result
from setpoint.traffic.geometry import spread
from setpoint.traffic.load import OnResult, Result, open_loop, open_session
from setpoint.traffic.prompts import TimedPrompt, Workload
from tui.text.wording import amount, sheet

GENTLE_REQUESTS_PER_S = 1.0
LISTED_ERRORS = 5
KEY_VARIABLE = "SETPOINT_API_KEY"


def sessions() -> Callable[[], aiohttp.ClientSession]:
    """Opens sessions to the gateway, with the inference key and the CA file that the environment names."""
    try:
        trust = trusting(ca_file) if (ca_file := os.environ.get("SETPOINT_CA")) else True
    except ValueError as error:
        raise InputError(str(error)) from error
    key = from_environment(KEY_VARIABLE, "an inference key") if os.environ.get(KEY_VARIABLE) else None
    return partial(open_session, key, trust)


def run(
    workload: Workload,
    url: str,
    traffic_class: str,
    speed: float | None,
    limit: int | None,
    duration_s: float,
    as_json: bool,
) -> None:
    """Sends the workload and prints a summary. Ctrl-C cancels open requests, and still prints the summary."""
    try:
        url = base_url(url)
    except ValueError as error:
        raise InputError(str(error)) from error
    session = sessions()
    speed = speed or min(1.0, GENTLE_REQUESTS_PER_S * workload.trace.duration_s / len(workload)) or 1.0
    in_time = bisect_right(workload.trace.requests, duration_s, key=lambda request: request.arrival_s / speed)
    due = min(in_time, limit or in_time)
    results: list[Result] = []
    interrupted, start = False, time.monotonic()
    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal, refresh_per_second=2) as progress:
        task = progress.add_task(f"Replaying {due:,} requests", total=due)

        def record(result: Result) -> None:
            results.append(result)
            progress.advance(task)

        try:
            asyncio.run(_send(session, url, traffic_class, islice(workload, due), duration_s, speed, record))
        except KeyboardInterrupt:
            interrupted = True
    scale = {"prompt": workload.prompt_factor, "output": workload.output_factor, "speed": speed}
    summary = {"class": traffic_class, "scale": scale, "trace_requests": len(workload)}
    summary |= _summary(results, time.monotonic() - start)
    print_result(as_json, summary, sheet(_sections(summary)))
    raise typer.Exit(INTERRUPTED if interrupted else 0 if summary["succeeded"] else REFUSED)


async def _send(
    connect: Callable[[], aiohttp.ClientSession],
    url: str,
    traffic_class: str,
    calls: Iterable[TimedPrompt],
    duration_s: float,
    speed: float,
    record: OnResult,
) -> None:
    async with connect() as session:
        try:
            timeout = aiohttp.ClientTimeout(total=CONNECT_TIMEOUT_S)
            await session.get(f"{url}/v1/models", timeout=timeout, raise_for_status=True)
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, aiohttp.ClientResponseError) and error.status == 401:
                raise Failure(f"the gateway at {url} needs a valid inference key; set {KEY_VARIABLE}") from error
            way_out = "start `setpoint serve`, or check --inference-url"
            raise Failure(f"no gateway answers at {url} ({str(error) or 'timed out'}); {way_out}") from error
        await open_loop(session, url, traffic_class, calls, duration_s, speed, record)


def _summary(results: list[Result], elapsed_s: float) -> dict[str, Any]:
    good = [result for result in results if result.ok]
    prompt_tokens = sum(result.prompt_tokens for result in good)
    output_tokens = sum(result.output_tokens for result in good)
    return {
        "requests": len(results),
        "succeeded": len(good),
        "errors": dict(Counter(result.error for result in results if not result.ok).most_common(LISTED_ERRORS)),
        "elapsed_s": elapsed_s,
        "ttft_s": spread([result.ttft_s for result in good if result.ttft_s is not None]),
        "e2e_s": spread([result.e2e_s for result in good]),
        "prompt_tokens": prompt_tokens,
        "output_tokens": output_tokens,
        "cache_hit_rate": sum(result.cached_tokens for result in good) / prompt_tokens if prompt_tokens else None,
        "throughput": output_tokens / elapsed_s,
    }


def _sections(summary: dict[str, Any]) -> dict[str, list[str]]:
    def times(key: str) -> list[str]:
        return [", ".join(f"{name} {amount('e2e', value)}" for name, value in summary[key].items())]

    return {
        "Scale": ["prompts ×{prompt:.3g}, outputs ×{output:.3g}, speed ×{speed:.3g}".format(**summary["scale"])],
        "Requests": [
            "{succeeded:,} of {requests:,} succeeded in {elapsed_s:.1f}s as {class}; "
            "the trace holds {trace_requests:,}".format(**summary)
        ],
        "Errors": [f"{count} × {error}" for error, count in summary["errors"].items()],
        "TTFT": times("ttft_s"),
        "End to end": times("e2e_s"),
        "Prompt tokens": [f"{summary['prompt_tokens']:,}, {summary['cache_hit_rate'] or 0:.1%} from the cache"],
        "Output tokens": [f"{summary['output_tokens']:,}, {summary['throughput']:.1f} a second"],
    }
