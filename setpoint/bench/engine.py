"""The engine in int8 on this CPU against llama.cpp in Q8_0, both over HTTP and taking turns."""

import asyncio
import random
import statistics
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from engine.backends.cpu.roofline import CpuRoofline, measure_roofline
from engine.checkpoint import ModelError, fetch, load_tokenizer
from engine.checkpoint.architecture import Architecture, read_architecture
from engine.model.quality import read_text
from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.bench.support.engine_loads import LOADS, Load, tokens_per_s
from setpoint.bench.support.servers import Server, foreign_cpu_s, llama_server, setpoint_server, torch_bytes
from setpoint.processes.machine import cores
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import REFUSED, Failure, print_json, say, table, warn

SLOTS = max(load.clients for load in LOADS)
SLOT_TOKENS = 512  # the least that holds every load
MEMORY_GOAL = 1.25  # times the peer's, plus torch's own
WEIGHT_BYTES = 8.5 / 8  # in int8 and in Q8_0 alike
QUIET_CORES = 0.1
SIDES = ("setpoint", "llama.cpp")

Rates = dict[tuple[Load, str], list[float]]


def main(
    server: Annotated[Path | None, typer.Option("--llama-server", envvar="LLAMA_SERVER", help="The peer.")] = None,
    gguf: Annotated[Path | None, typer.Option("--llama-gguf", envvar="LLAMA_GGUF", help="The model in Q8_0.")] = None,
    model: Annotated[str, typer.Option(help="The same model, as a hub name or a folder.")] = Cluster().model,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Turns for each server and load.")] = 5,
    threads: Annotated[int | None, typer.Option(min=1, max=256, help="For each server; all cores by default.")] = None,
    as_json: Json = False,
) -> int:
    """Compare decode, prefill and memory with llama-server's. Exits with 1 if a goal is missed."""
    if server is None or gguf is None:
        raise InputError(
            "the peer is missing: set LLAMA_SERVER to a llama-server built for this machine and LLAMA_GGUF to the "
            "model in Q8_0, or give --llama-server and --llama-gguf; docs/benchmarks/engine.md says how to make them"
        )
    if missing := [path for path in (server, gguf) if not path.is_file()]:
        raise InputError(f"{missing[0]} is not a file; check LLAMA_SERVER and LLAMA_GGUF")
    try:
        with stop_on_signals():
            result = _compare(server, gguf, model, rounds, threads or cores())
    except ModelError as error:
        raise Failure(str(error)) from error
    if as_json:
        print_json(result)
    else:
        _show(result)
    if (foreign := result["foreign_cores"]) > QUIET_CORES:
        warn(f"other work took {foreign:.1f} cores, which slows the peer more than Setpoint; repeat on a quiet machine")
    return 0 if all(each["met"] for each in (*result["loads"], result["memory"])) else REFUSED


def _compare(program: Path, gguf: Path, model: str, rounds: int, threads: int) -> dict[str, Any]:
    path = fetch(model)
    shape, text = read_architecture(path), load_tokenizer(path).encode(read_text(None)).ids
    kv_bytes = (
        SLOTS * SLOT_TOKENS * shape.kv_values_per_token * 2
    )  # the peer's cache, which is in fp16; ours gets as much
    worker = {"name": "bench", "device": "cpu", "threads": threads, "deviceTier": f"{kv_bytes}B"}
    cluster = {"model": model, "workers": [worker], "pin": {"weights": "int8"}, "planner": {"mode": "frozen"}}
    roofline = measure_roofline(threads)
    say("starting both servers", stderr=True)
    with llama_server(program, gguf, threads, SLOTS, SLOT_TOKENS) as peer, setpoint_server(cluster) as ours:
        started, foreign_s = time.monotonic(), foreign_cpu_s(ours, peer)
        rates = _take_turns(dict(zip(SIDES, (ours, peer), strict=True)), model, _texts(text, shape.vocab), rounds)
        foreign_cores = max(0, foreign_cpu_s(ours, peer) - foreign_s) / (time.monotonic() - started)
        memory = _memory(ours, peer)
    roofline = CpuRoofline(*map(max, roofline, measure_roofline(threads)))
    loads = [_summary(load, rates, ceiling(load, shape, roofline)) for load in LOADS]
    settings = {"model": model, "threads": threads, "rounds": rounds, "foreign_cores": foreign_cores}
    return settings | {"roofline": roofline._asdict(), "loads": loads, "memory": memory}


def _texts(text: list[int], vocab: int) -> Iterator[list[int]]:
    """Prose behind a first token that never repeats, so that no prefix cache helps."""
    chance = random.Random(0)
    for first in range(vocab // 8, vocab):
        start = chance.randrange(len(text))
        yield [first, *text[start:], *text[:start]]


def _take_turns(servers: dict[str, Server], model: str, texts: Iterator[list[int]], rounds: int) -> Rates:
    """Both get the same prompts, one right after the other, and they swap places each round. Round 0 warms up."""
    rates: Rates = {(load, side): [] for load in LOADS for side in servers}
    for number in range(rounds + 1):
        say(f"round {number} of {rounds}" if number else "warming up", stderr=True)
        for load in LOADS:
            prompts = [text[: load.prompt_tokens] for text in islice(texts, load.clients)]
            for side in sorted(servers, reverse=number % 2 == 1):
                rates[load, side].append(asyncio.run(tokens_per_s(servers[side].url, model, load, prompts)))
    return {key: measured[1:] for key, measured in rates.items()}


def ceiling(load: Load, shape: Architecture, roofline: CpuRoofline) -> float:
    """The roofline, in tokens a second: a step takes the longer of reading weights and fp32 KV, and of computing."""
    tokens = load.clients * (load.prompt_tokens if load.is_prefill else 1)
    context = load.prompt_tokens / 2 if load.is_prefill else load.prompt_tokens + load.output_tokens / 2
    head = shape.vocab * shape.hidden
    read = (
        shape.active_layer_parameters + head
    ) * WEIGHT_BYTES + load.clients * context * shape.kv_values_per_token * 4
    linear = tokens * shape.active_layer_parameters + load.clients * head
    attention = tokens * context * shape.layers * 2 * shape.heads * shape.head_dim
    return tokens / max(read / roofline.bytes_per_s, linear / roofline.int8_per_s + attention / roofline.fp32_per_s)


def _summary(load: Load, rates: Rates, best_possible: float) -> dict[str, Any]:
    ours, peers = (rates[load, side] for side in SIDES)
    ratio = _spread([mine / theirs for mine, theirs in zip(ours, peers, strict=True)])
    return load._asdict() | {
        "tokens_per_s": {side: _spread(rates[load, side]) for side in SIDES},
        "ratio": ratio,
        "roofline_share": statistics.median(ours) / best_possible,
        "met": ratio["median"] >= load.goal,
    }


def _spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def _memory(ours: Server, peer: Server) -> dict[str, Any]:
    sizes = {"serving_bytes": ours.children_bytes(), "control_plane_bytes": ours.own_bytes()}
    sizes |= {"peer_bytes": peer.own_bytes(), "torch_bytes": torch_bytes()}
    allowed = int(MEMORY_GOAL * sizes["peer_bytes"] + sizes["torch_bytes"])
    return sizes | {"allowed_bytes": allowed, "met": sizes["serving_bytes"] <= allowed}


def _show(result: dict[str, Any]) -> None:
    verdict = {True: "met", False: "MISSED"}
    rows = [
        [
            load["name"],
            *("{median:,.0f} ({min:,.0f}-{max:,.0f})".format(**load["tokens_per_s"][side]) for side in SIDES),
            "{median:.2f} ({min:.2f}-{max:.2f})".format(**load["ratio"]),
            f"{load['roofline_share']:.0%}",
            f"{load['goal']}: {verdict[load['met']]}",
        ]
        for load in result["loads"]
    ]
    memory, fp32, int8 = (rate / 1e9 for rate in result["roofline"].values())
    mb = {name.removesuffix("_bytes"): f"{size / 1e6:,.0f} MB" for name, size in result["memory"].items()}
    say(
        "{model}, {threads} threads. Tokens a second: the median of {rounds} rounds, and their range.".format(**result),
        "",
        table(["load", *SIDES, "ratio", "roofline", "goal"], rows),
        "",
        f"Roofline: {memory:.1f} GB/s; {int8:.0f} G multiply-adds a second in int8 and {fp32:.0f} G in fp32.",
        f"Memory: worker and gateway {mb['serving']}, llama-server {mb['peer']}, torch alone {mb['torch']}.",
        f"Goal: {MEMORY_GOAL} times the peer's plus torch's, {mb['allowed']}: {verdict[result['memory']['met']]}.",
        f"The control plane, which serves no tokens, takes another {mb['control_plane']}.",
    )
