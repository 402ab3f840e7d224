"""Three classes with targets of their own beside a flood, with the planner frozen, as a client sees them."""

import asyncio
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, count, islice, pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from intent.cluster.schema import Cluster
from setpoint.bench.flood import calls, tokens_per_s
from setpoint.bench.support.documents import document
from setpoint.bench.support.parts import PartResult, run_parts
from setpoint.bench.support.peers import Peer, VllmOption, given_peers
from setpoint.bench.support.servers import setpoint_server
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import Failure
from setpoint.traffic.geometry import percentile
from setpoint.traffic.load import Result, closed_loop, open_loop, open_session, send
from setpoint.traffic.prompts import TimedPrompt

LOAD, FLOOD_KEPT = 0.4, 0.7
FLOOD_CLIENTS, FLOOD_PROMPT, FLOOD_OUTPUT = 4, 1000, 16
IDLE_REQUESTS, RAMP_S, ALONE_S = 5, 5.0, 30.0
_SUMMARY = ("worst_over_target", "flood_kept")
_GOAL = f"every p95 holds from the first request, and the flood keeps {FLOOD_KEPT:.0%}"


class _Shape(NamedTuple):
    prompt: int
    output: int
    times_idle: Mapping[str, float]  # each metric's target


class _Baseline(NamedTuple):
    """Of one server, with nothing else running."""

    targets_s: dict[str, dict[str, float]]
    rates: dict[str, float]  # at which each class would take an equal part of LOAD
    flood_tokens_s: float


SHAPES = {
    "short": _Shape(24, 16, {"ttft": 5, "itl": 8}),
    "medium": _Shape(120, 24, {"ttft": 6}),
    "long": _Shape(700, 8, {"ttft": 8}),
}
_PROMPTS = {name: calls(shape.prompt, shape.output) for name, shape in SHAPES.items()}
_FLOOD = calls(FLOOD_PROMPT, FLOOD_OUTPUT)


def main(
    seconds: Annotated[float, typer.Option(min=20, max=600, help="For which the three classes send.")] = 120,
    seed: Annotated[int, typer.Option(help="Of the arrivals.")] = 0,
    vllm_serve: VllmOption = None,
    vllm_chunk: Annotated[
        list[int], typer.Option(min=1, help="A prefill threshold to try on vLLM. May be repeated.")
    ] = [8, 16, 32],  # noqa: B006
    as_json: Json = False,
) -> None:
    """Targets are multiples of each server's own idle latency. Exits with 1 if Setpoint misses a goal."""
    parts: dict[str, Callable[[], PartResult]] = {"setpoint": partial(_setpoint, seconds, seed)}
    if vllm_serve:
        (peer,) = given_peers(None, None, vllm_serve, Cluster().model)
        parts["vllm"] = partial(_vllm, peer, vllm_chunk, seconds, seed)
    with stop_on_signals():
        run_parts(parts, as_json, peers=["vllm"])


def _setpoint(seconds: float, seed: int) -> PartResult:
    with setpoint_server({"planner": {"mode": "frozen"}}) as server:
        baseline = asyncio.run(_baseline(server.url))
        intents = [document("flood", priority="best-effort")]
        for name, targets_s in baseline.targets_s.items():
            objectives = [
                f"{metric} p95 <= {math.floor(target_s * 1e4) / 10}ms" for metric, target_s in targets_s.items()
            ]
            intents.append(document(name, objectives=objectives))
        with server.client() as client:
            client.apply("\n---\n".join(intents))
        return asyncio.run(_mixed(server.url, baseline, seconds, seed))


def _vllm(peer: Peer, chunks: Sequence[int], seconds: float, seed: int) -> PartResult:
    """The threshold whose worst objective comes closest to its target, with the flood at a lower priority."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        with peer.running(Path(folder)):
            baseline = asyncio.run(_baseline(peer.url))
        for chunk in chunks:
            flags = ["--scheduling-policy", "priority", "--long-prefill-token-threshold", str(chunk)]
            with peer.running(Path(folder), flags):
                result = asyncio.run(_mixed(peer.url, baseline, seconds, seed, {"priority": 1}))
            results.append(result._replace(figures={"chunk": chunk, **result.figures}))
    best = min(results, key=lambda each: (not each.met, each.figures["worst_over_target"]))
    tried = {f"chunk_{each.figures['chunk']}_{name}": each.figures[name] for each in results for name in _SUMMARY}
    return best._replace(figures={**best.figures, **tried})


async def _baseline(url: str) -> _Baseline:
    targets_s, rates = {}, {}
    async with open_session() as session:
        for name, shape in SHAPES.items():
            prompts = islice(_PROMPTS[name], 1 + IDLE_REQUESTS)
            _, *idle = [await send(session, url, name, each.prompt, each.max_tokens) for each in prompts]
            if failed := [result for result in idle if not result.ok]:
                raise Failure(f"the idle server failed a request: {failed[0].error}")
            targets_s[name] = {
                metric: times * statistics.median(_latencies_s(idle, metric))
                for metric, times in shape.times_idle.items()
            }
            rates[name] = LOAD / len(SHAPES) / statistics.median(result.e2e_s for result in idle)
        start = time.monotonic() + RAMP_S
        flood = await closed_loop(session, url, "flood", _FLOOD, RAMP_S + ALONE_S, FLOOD_CLIENTS)
    return _Baseline(targets_s, rates, tokens_per_s(flood, start, start + ALONE_S))


async def _mixed(
    url: str, baseline: _Baseline, seconds: float, seed: int, flood_fields: Mapping[str, object] | None = None
) -> PartResult:
    """The flood is under way when the first of the other requests comes, and every one of those counts."""
    start = time.monotonic() + RAMP_S
    async with open_session() as session:
        flood, *classes = await asyncio.gather(
            closed_loop(session, url, "flood", _FLOOD, RAMP_S + seconds, FLOOD_CLIENTS, fields=flood_fields),
            *(
                open_loop(session, url, name, _arrivals(name, baseline.rates[name], seed), RAMP_S + seconds)
                for name in SHAPES
            ),
        )
    figures: dict[str, object] = {}
    ratios = []
    for name, results in zip(SHAPES, classes, strict=True):
        figures[f"{name}_requests"] = len(results)
        first = min(results, key=lambda result: result.started)
        figures[f"{name}_first_over_target"] = _latencies_s([first], "ttft")[0] / baseline.targets_s[name]["ttft"]
        for metric, target_s in baseline.targets_s[name].items():
            ratios.append(percentile(_latencies_s(results, metric), 95) / target_s)
            figures |= {f"{name}_{metric}_target_s": target_s, f"{name}_{metric}_p95_over_target": ratios[-1]}
    kept = tokens_per_s(flood, start, start + seconds) / baseline.flood_tokens_s
    figures |= {"worst_over_target": max(ratios), "flood_alone_tokens_s": baseline.flood_tokens_s, "flood_kept": kept}
    return PartResult(_GOAL, max(ratios) <= 1 and kept >= FLOOD_KEPT, figures)


def _arrivals(name: str, rate: float, seed: int) -> Iterator[TimedPrompt]:
    rng = random.Random(f"{seed} {name}")
    times_s = accumulate(rng.expovariate(rate) for _ in count())
    return (each._replace(arrival_s=RAMP_S + at_s) for at_s, each in zip(times_s, _PROMPTS[name], strict=False))


def _latencies_s(results: Sequence[Result], metric: str) -> list[float]:
    """A failure is a miss. A token that is part of a character sends no chunk, so such an answer shows no gaps."""
    if metric == "ttft":
        return [result.ttft_s if result.ok and result.ttft_s else math.inf for result in results]
    whole = [result for result in results if len(result.chunks_s) >= result.output_tokens]
    return [later - earlier for result in whole for earlier, later in pairwise(result.chunks_s)]
