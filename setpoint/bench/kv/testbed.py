"""What the live parts share: a subset of agent sessions, a real server, and clients that hold the conversations."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from engine.checkpoint.architecture import read_architecture
from engine.gateway.block_ids import block_ids
from engine.knobs import BLOCK_TOKENS
from engine.kv.keys import blocks_for
from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.bench.support.parts import require_success
from setpoint.processes.machine import free_port
from setpoint.processes.manager import downloaded
from setpoint.serve import RunningServer, running
from setpoint.traffic import load
from setpoint.traffic.geometry import KNEE
from setpoint.traffic.prompts import scaled
from setpoint.traffic.reuse import hit_curve
from setpoint.traffic.traces import Trace, TraceRequest, read_trace, trace_files

CLASS = "agents"
OUTPUT_TOKENS = 4


class Turn(NamedTuple):
    session: int
    prompt: list[int]


@dataclass(frozen=True)
class Subset:
    turns: list[Turn]  # in the order of the trace
    figures: dict[str, object]  # that say what it is
    working_set: int  # in the engine's blocks

    @property
    def device_blocks(self) -> int:
        """A quarter of the working set, if the longest request fits into that."""
        return max(self.working_set // 4, *(blocks_for(len(turn.prompt) + OUTPUT_TOKENS) for turn in self.turns))


def subset(folder: Path, sessions: int, turns: int, max_prompt_tokens: int) -> Subset:
    """The first turns of the first sessions."""
    chosen: list[tuple[TraceRequest, int]] = []
    for session, file in enumerate(trace_files(folder)[:sessions]):
        trace = read_trace(file)
        if trace.block_tokens is None:
            raise InputError("names no prefix blocks, so nothing of it could be cached", str(file))
        own = (each._replace(blocks=tuple(session << 32 | b for b in each.blocks)) for each in trace.requests[:turns])
        chosen += [(request, session) for request in own]
    if not chosen:
        raise InputError("holds no sessions; see docs/reference/traces.md for their format", str(folder))
    chosen.sort(key=lambda pair: pair[0].arrival_s)
    workload = scaled(Trace(folder.name, [each for each, _ in chosen], trace.block_tokens), max_prompt_tokens, 1)
    found = [Turn(session, call.prompt) for (_, session), call in zip(chosen, workload, strict=True)]
    curve = hit_curve([block_ids(b"", "", turn.prompt) for turn in found])
    figures = {"sessions": session + 1, "requests": len(found), "prompt_factor": workload.prompt_factor}
    tokens = {"prompt_tokens": sum(len(turn.prompt) for turn in found)}
    return Subset(found, {**figures, **tokens}, curve.working_set(KNEE * curve.best) or 0)


def tier_bytes(model: str, blocks: int) -> int:
    """The size of so many blocks in fp32, which is the CPU's unquantized format."""
    return blocks * BLOCK_TOKENS * read_architecture(downloaded(model)).kv_values_per_token * 4


@contextmanager
def serving(state: Path | None = None, **spec: Any) -> Iterator[RunningServer]:
    """The whole product, with its planner frozen unless `spec` says otherwise."""
    cluster = Cluster.model_validate({"planner": {"mode": "frozen"}} | spec)
    with (
        tempfile.TemporaryDirectory() as folder,
        running(cluster, state or Path(folder), "127.0.0.1", 0, free_port()) as up,
    ):
        yield up


def converse(
    server: RunningServer, turns: Sequence[Turn], clients: int = 1, done: Callable[[], bool] = lambda: False
) -> list[load.Result]:
    """Each client sends the earliest turn whose session is not awaiting an answer. Pauses are left out."""
    left, results, busy = dict(enumerate(turns)), dict[int, load.Result](), set[int]()

    async def client() -> None:
        async with load.open_session() as session:
            while not done() and (index := next((i for i in left if left[i].session not in busy), None)) is not None:
                turn = left.pop(index)
                busy.add(turn.session)
                results[index] = await load.send(session, server.inference_url, CLASS, turn.prompt, OUTPUT_TOKENS)
                busy.remove(turn.session)

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(all_clients())
    require_success(results.values())
    return [results[index] for index in sorted(results)]


def hit_rate(results: Sequence[load.Result]) -> float:
    return sum(each.cached_tokens for each in results) / max(sum(each.prompt_tokens for each in results), 1)


def mean_ttft_s(results: Sequence[load.Result]) -> float:
    return sum(each.ttft_s or 0 for each in results) / len(results)
