"""What the gateway adds to the time to first token, and how many streams it carries, before a stand-in worker."""

import asyncio
import statistics
import sys
import tempfile
from itertools import accumulate
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from setpoint.bench.support import stand_in
from setpoint.bench.support.parts import PartResult, run_parts
from setpoint.bench.support.servers import HOST, running, setpoint_server
from setpoint.processes.machine import free_port
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import Failure
from setpoint.traffic.geometry import percentile
from setpoint.traffic.load import open_session, send

MOST_ADDED_S = 0.005
PAIRS, PROMPT_WORDS, STREAM_TOKENS = 500, 400, 200
_PAUSE_S = 0.005  # so that no process is still busy with the last request


def main(
    streams: Annotated[int, typer.Option(min=1, max=1000, help="Streams at once.")] = 500,
    as_json: Json = False,
) -> None:
    """Run `setpoint serve` in front of a worker that computes nothing. Exits with 1 if a goal is missed."""
    port = free_port()
    direct, command = f"http://{HOST}:{port}", [sys.executable, "-P", "-m", stand_in.__name__, port]
    spec = {"model": stand_in.MODEL, "workers": [{"name": "stand-in", "engine": "vllm", "url": direct}]}
    with (
        stop_on_signals(),
        tempfile.TemporaryDirectory() as folder,
        running("the stand-in", command, Path(folder, "stand-in.log"), port),
        setpoint_server(spec) as server,
    ):
        parts = {
            "latency": lambda: uvloop.run(_latency(direct, server.url)),
            "streams": lambda: uvloop.run(_streams(server.url, streams)),
        }
        run_parts(parts, as_json)


def _prompt(number: int) -> str:
    return f"{number}" + " word" * (PROMPT_WORDS - 1)


async def _latency(direct: str, gateway: str) -> PartResult:
    """Alternates between the direct path and the gateway, so that noise on the machine affects both alike."""
    times: dict[str, list[float]] = {direct: [], gateway: []}
    async with open_session() as session:
        for number in range(PAIRS):
            for url, own in times.items():
                result = await send(session, url, "default", _prompt(number), 1)
                if not result.ok or result.ttft_s is None:
                    raise Failure(f"a request failed: {result.error}")
                own.append(result.ttft_s)
                await asyncio.sleep(_PAUSE_S)
    alone_s, through_s = (statistics.median(own) for own in times.values())
    figures = {"direct_median_s": alone_s, "gateway_median_s": through_s, "added_median_s": through_s - alone_s}
    figures["added_p99_s"] = percentile(times[gateway], 99) - percentile(times[direct], 99)
    return PartResult("under 5 ms are added to the median TTFT", through_s - alone_s < MOST_ADDED_S, figures)


async def _streams(gateway: str, count: int) -> PartResult:
    async with open_session() as session:
        results = await asyncio.gather(
            *(send(session, gateway, "default", _prompt(n), STREAM_TOKENS) for n in range(count))
        )
    whole = "".join(map(stand_in.token, range(STREAM_TOKENS)))
    good = [each for each in results if each.ok and each.text == whole]
    edges = [
        edge for each in good for edge in ((each.started + (each.ttft_s or 0), 1), (each.started + each.e2e_s, -1))
    ]
    at_once = max(accumulate(step for _, step in sorted(edges)), default=0)
    figures: dict[str, object] = {"streams": count, "most_at_once": at_once, "errors": count - len(good)}
    if good:
        figures["mean_gap_s"] = statistics.fmean(
            (each.e2e_s - (each.ttft_s or 0)) / (STREAM_TOKENS - 1) for each in good
        )
        figures["stand_in_gap_s"] = stand_in.GAP_S
    if len(good) < count:
        figures["first_error"] = next(each.error or "the text differs" for each in results if each not in good)
    return PartResult(f"{count} streams at once, each whole", at_once == count, figures)
