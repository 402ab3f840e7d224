"""The engine on this CPU against llama.cpp in 8 bits and against vLLM in bf16, over HTTP and taking turns."""

import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from engine.backends.cpu.build import best_instruction_set
from engine.backends.cpu.roofline import CpuRoofline, measure_roofline
from engine.checkpoint import ModelError, fetch, load_tokenizer
from engine.checkpoint.architecture import Architecture, read_architecture
from engine.model.quality import read_text
from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.bench.depth import speed as depth_batching
from setpoint.bench.support import servers
from setpoint.bench.support.engine_loads import FULL, LOADS, SHORT, Load, LoadSet, Turns, take_turns, unique_prompts
from setpoint.bench.support.peers import GgufOption, LlamaOption, VllmOption
from setpoint.bench.support.servers import Server
from setpoint.processes.machine import cores
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import REFUSED, Failure, print_json, say, table, warn

OURS, LLAMA, VLLM = "setpoint", "llama.cpp", "vllm"
SLOTS = max(load.clients for load in LOADS)
SLOT_TOKENS = 512  # the least that holds every load
MEMORY_GOAL = 1.25  # times llama-server's, plus torch's own
ROOFLINE_GOAL = 0.8  # the share to reach where the roofline forbids a goal
WEIGHT_BYTES = {"int8": 8.5 / 8, "bf16": 2}  # Q8_0 is as wide as int8
QUIET_CORES = 0.1
LARGE_PARAMETERS = 500e6


class Contest(NamedTuple):
    """One peer, and the formats in which Setpoint meets it."""

    peer: str
    start_peer: Callable[[], AbstractContextManager[Server]]
    weights: str
    activations: str
    goals: tuple[float, ...]  # our speed over the peer's, for each load


class Setup(NamedTuple):
    """What all contests of a run share."""

    model: str
    shape: Architecture
    threads: int
    schedule: LoadSet
    rounds: int


def main(
    llama_server: LlamaOption = None,
    gguf: GgufOption = None,
    vllm_serve: VllmOption = None,
    model: Annotated[str, typer.Option(help="The model of all servers, as a hub name or a folder.")] = Cluster().model,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Turns for each server and load.")] = 3,
    short: Annotated[
        bool | None, typer.Option("--short/--full", help="The loads' length; short from 500M parameters.")
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, max=256, help="For each server; all cores by default.")] = None,
    depth: Annotated[bool, typer.Option("--depth", help="Measure depth batching instead; needs no peer.")] = False,
    as_json: Json = False,
) -> int:
    """Compare decode and prefill with llama-server's and vLLM's, whichever is given. Exits with 1 on a missed goal."""
    if depth:
        depth_batching.main(threads or cores(), rounds, as_json)
        return 0
    if bool(llama_server) != bool(gguf) or not (llama_server or vllm_serve):
        raise InputError(
            "a peer is missing: set LLAMA_SERVER to a llama-server built for this machine and LLAMA_GGUF to the model "
            "in Q8_0, or set VLLM_SERVE, or all three; docs/benchmarks/engine.md says how to make them; "
            "--depth needs no peer"
        )
    try:
        with stop_on_signals():
            shape = read_architecture(fetch(model))
            if short is None:
                short = shape.parameters >= LARGE_PARAMETERS
            setup = Setup(model, shape, threads or cores(), SHORT if short else FULL, rounds)
            result = _compare(setup, llama_server, gguf, vllm_serve)
    except ModelError as error:
        raise Failure(str(error)) from error
    if as_json:
        print_json(result)
    else:
        _show(result)
    if (foreign := result["foreign_cores"]) > QUIET_CORES:
        warn(f"other work took {foreign:.1f} cores, which slows a peer more than Setpoint; repeat on a quiet machine")
    return 0 if all(each["met"] for each in (*result["loads"], result["memory"]) if each) else REFUSED


def against_llama(setup: Setup, program: Path, gguf: Path) -> Contest:
    expected, size = setup.shape.parameters * WEIGHT_BYTES["int8"], gguf.stat().st_size
    if not 0.9 < size / expected < 1.25:
        sizes = f"it has {size / 1e6:,.0f} MB, and that would have about {expected / 1e6:,.0f}"
        raise InputError(f"{gguf} is not {setup.model} in Q8_0: {sizes}; check --model and LLAMA_GGUF")
    start = partial(servers.llama_server, program, gguf, setup.threads, SLOTS, SLOT_TOKENS)
    return Contest(LLAMA, start, "int8", "int8", (1.5, 3, 3))


def against_vllm(setup: Setup, program: Path, roofline: CpuRoofline) -> Contest:
    """vLLM is to compute in bf16 where the processor can. Setpoint then does too, if that is faster."""
    start = partial(servers.vllm_server, program, setup.model, setup.threads, SLOT_TOKENS)
    activations = "bf16" if roofline.bf16_per_s > roofline.fp32_per_s else "full"
    return Contest(VLLM, start, "bf16", activations, (1.2 if roofline.bf16_per_s else 1.5,) * len(LOADS))


def _compare(setup: Setup, llama_server: Path | None, gguf: Path | None, vllm_serve: Path | None) -> dict[str, Any]:
    contests = [against_llama(setup, llama_server, gguf)] if llama_server and gguf else []
    roofline = measure_roofline(setup.threads)
    if vllm_serve:
        contests.append(against_vllm(setup, vllm_serve, roofline))
    prompts = unique_prompts(load_tokenizer(fetch(setup.model)).encode(read_text(None)).ids, setup.shape.vocab)
    measured: list[tuple[Contest, Turns]] = []
    memory = None

    def raise_roofline() -> None:
        """On a shared host, the speed of memory changes by half within minutes."""
        nonlocal roofline
        roofline = CpuRoofline(*map(max, roofline, measure_roofline(setup.threads)))

    for contest in contests:
        say(f"starting Setpoint in {contest.weights}, and {contest.peer}", stderr=True)
        with _setpoint(setup, contest) as ours, contest.start_peer() as peer:
            both = {OURS: ours, contest.peer: peer}
            turns = take_turns(both, setup.model, setup.schedule, prompts, setup.rounds, raise_roofline)
            measured.append((contest, turns))
            if contest.peer == LLAMA:
                memory = _memory(ours, peer)
    return {
        "model": setup.model,
        "kernels": best_instruction_set().name,
        "threads": setup.threads,
        "rounds": setup.rounds,
        "foreign_cores": max(turns.foreign_cores for _, turns in measured),
        "roofline": roofline._asdict(),
        "loads": [
            summary(contest, load, goal, turns, ceiling(load, setup.shape, contest, roofline))
            for contest, turns in measured
            for load, goal in zip(setup.schedule.loads, contest.goals, strict=True)
        ],
        "memory": memory,
    }


def _setpoint(setup: Setup, contest: Contest) -> AbstractContextManager[Server]:
    kv_bytes = SLOTS * SLOT_TOKENS * setup.shape.kv_values_per_token * 2  # as much as llama-server's cache, in fp16
    worker = {"name": "bench", "device": "cpu", "threads": setup.threads, "deviceTier": f"{kv_bytes}B"}
    activations = "bf16" if contest.activations == "bf16" else "auto"
    pin = {"weights": contest.weights, "activations": activations, "prefill_activations": activations}
    spec = {"workers": [worker], "pin": pin | {"kv_format": "full"}, "planner": {"mode": "frozen"}}
    return servers.setpoint_server(spec | {"model": setup.model})


def ceiling(load: Load, shape: Architecture, contest: Contest, roofline: CpuRoofline) -> float:
    """The roofline, in tokens a second: a step takes the longer of reading weights and fp32 KV, and of computing."""
    tokens = load.clients * (load.prompt_tokens if load.is_prefill else 1)
    context = load.prompt_tokens / 2 if load.is_prefill else load.prompt_tokens + load.output_tokens / 2
    head = shape.vocab * shape.hidden
    weight_bytes = (shape.active_layer_parameters + head) * WEIGHT_BYTES[contest.weights]
    read_s = (weight_bytes + load.clients * context * shape.kv_values_per_token * 4) / roofline.bytes_per_s
    per_s = {"int8": roofline.int8_per_s, "bf16": roofline.bf16_per_s, "full": roofline.fp32_per_s}
    linear_s = (tokens * shape.active_layer_parameters + load.clients * head) / per_s[contest.activations]
    attention_s = tokens * context * shape.kv_layers * 2 * shape.heads * shape.head_dim / roofline.fp32_per_s
    return tokens / max(read_s, linear_s + attention_s)


def summary(contest: Contest, load: Load, goal: float, turns: Turns, best_possible: float) -> dict[str, Any]:
    ours, peers = turns.rates[load, OURS], turns.rates[load, contest.peer]
    ratio = _spread([mine / theirs for mine, theirs in zip(ours, peers, strict=True)])
    share, best_ratio = statistics.median(ours) / best_possible, best_possible / statistics.median(peers)
    return load._asdict() | {
        "peer": contest.peer,
        "weights": contest.weights,
        "activations": contest.activations,
        "tokens_per_s": {OURS: _spread(ours), contest.peer: _spread(peers)},
        "ratio": ratio,
        "roofline_ratio": best_ratio,
        "roofline_share": share,
        "goal": goal,
        "met": ratio["median"] >= goal or (best_ratio < goal and share >= ROOFLINE_GOAL),
    }


def _spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def _memory(ours: Server, peer: Server) -> dict[str, Any]:
    sizes = {"serving_bytes": ours.children_bytes(), "control_plane_bytes": ours.own_bytes()}
    sizes |= {"peer_bytes": peer.own_bytes(), "torch_bytes": servers.torch_bytes()}
    allowed = int(MEMORY_GOAL * sizes["peer_bytes"] + sizes["torch_bytes"])
    return sizes | {"allowed_bytes": allowed, "met": sizes["serving_bytes"] <= allowed}


def _show(result: dict[str, Any]) -> None:
    verdict = {True: "met", False: "MISSED"}
    rows = [
        [
            "{peer}, {weights}".format(**load),
            load["name"],
            *("{median:,.1f}".format(**rates) for rates in load["tokens_per_s"].values()),
            "{median:.2f} ({min:.2f}-{max:.2f})".format(**load["ratio"]),
            "{roofline_ratio:.2f}".format(**load),
            "{roofline_share:.0%}".format(**load),
            f"{load['goal']}: {verdict[load['met']]}",
        ]
        for load in result["loads"]
    ]
    memory, *arithmetic = (rate / 1e9 for rate in result["roofline"].values())
    speeds = [
        f"{rate:.0f} G in {name}" for name, rate in zip(("fp32", "int8", "bf16"), arithmetic, strict=True) if rate
    ]
    say(
        "{model}, {kernels} kernels, {threads} threads. Tokens a second, the median of {rounds} rounds.".format(
            **result
        ),
        "",
        table(["against", "load", OURS, "peer", "ratio (range)", "at the roofline", "share of it", "goal"], rows),
        "",
        f"Roofline: {memory:.1f} GB/s; multiply-adds a second: {', '.join(speeds)}.",
        f"A goal above the ratio at the roofline is met by {ROOFLINE_GOAL:.0%} of the roofline.",
    )
    if any(load["activations"] == "bf16" for load in result["loads"]):
        say("Against vLLM, Setpoint's activations were bf16.")
    if result["memory"]:
        mb = {name.removesuffix("_bytes"): f"{size / 1e6:,.0f} MB" for name, size in result["memory"].items()}
        say(
            f"Memory: worker and gateway {mb['serving']}, llama-server {mb['peer']}, torch alone {mb['torch']}.",
            f"Goal: {MEMORY_GOAL} times the peer's plus torch's, {mb['allowed']}: {verdict[result['memory']['met']]}.",
            f"The control plane, which serves no tokens, takes another {mb['control_plane']}.",
        )
