"""Peak memory and processor time of `capacity` and `replay --limit`, on generated traces of 1 GB."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from setpoint.bench.support.parts import ONLY_PARTS, PartResult, run_parts
from setpoint.bench.support.servers import SETPOINT, setpoint_server
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import Failure

MOST_BYTES = 500 * 10**6
REPLAYED = 5
CONVERSATIONS = 20_000  # that are open at any time
TracesPart = StrEnum("TracesPart", ["azure", "mooncake"])


def main(
    part: Annotated[list[TracesPart] | None, ONLY_PARTS] = None,
    megabytes: Annotated[int, typer.Option(min=1, help="The size of each trace.")] = 1000,
    as_json: Json = False,
) -> None:
    """Each command is a process of its own. Exits with 1 if one takes 500 MB or more."""
    formats = {"azure": _azure, "mooncake": _mooncake}
    parts = {name: partial(_measure, lines, megabytes * 10**6) for name, lines in formats.items()}
    with stop_on_signals():
        run_parts(parts, as_json, part)


def _measure(lines: Callable[[], Iterator[str]], size: int) -> PartResult:
    """The gateway has no worker, so it refuses what is replayed."""
    with tempfile.TemporaryDirectory() as folder:
        with (trace := Path(folder, "trace")).open("w") as file:
            for line in lines():
                if (size := size - file.write(line)) <= 0:
                    break
        shape, capacity_bytes, capacity_cpu_s = _run("capacity", str(trace))
        with setpoint_server({"workers": []}) as server:
            options = ("--limit", str(REPLAYED), "--inference-url", server.url)
            replayed, replay_bytes, replay_cpu_s = _run("replay", str(trace), *options)
    if "geometry" not in shape or replayed.get("requests") != REPLAYED:
        raise Failure(f"a command failed, which voids the figures: {shape.get('error') or replayed}")
    figures = {
        "requests": replayed["trace_requests"],
        "distinct_blocks": shape.get("distinct_blocks", 0),
        "capacity_bytes": capacity_bytes,
        "capacity_cpu_s": capacity_cpu_s,
        "replay_bytes": replay_bytes,
        "replay_cpu_s": replay_cpu_s,
    }
    return PartResult("each command takes under 500 MB", max(capacity_bytes, replay_bytes) < MOST_BYTES, figures)


def _run(*arguments: str) -> tuple[dict[str, object], int, float]:
    """What it printed, its peak resident memory, and its processor time."""
    command = [*SETPOINT, *arguments, "--json"]
    with tempfile.TemporaryFile() as printed, subprocess.Popen(command, stdout=printed) as process:
        usage = os.wait4(process.pid, 0)[2]
        printed.seek(0)
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return json.loads(printed.read() or "{}"), peak_bytes, usage.ru_utime + usage.ru_stime


def _azure() -> Iterator[str]:
    """45 requests a second, as in Azure's week of conversations from 2024."""
    rng = random.Random(0)
    yield "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    for second in count():
        moment = str(datetime(2024, 5, 12) + timedelta(seconds=second))
        for micros in sorted(rng.getrandbits(19) for _ in range(45)):
            yield f"{moment}.{micros:06}+00:00,{1 + rng.getrandbits(12)},{1 + rng.getrandbits(8)}\n"


def _mooncake() -> Iterator[str]:
    """Conversations that grow turn by turn from one system prompt. A third of the turns start a new one."""
    rng, ids = random.Random(0), count(1)
    conversations = [[0] for _ in range(CONVERSATIONS)]
    for index in count():
        blocks = rng.choice(conversations)
        if rng.random() < 1 / 3:
            del blocks[1:]
        blocks += (next(ids) for _ in range(1 + rng.getrandbits(4)))
        lengths = f'"input_length": {512 * len(blocks) - rng.getrandbits(9)}, "output_length": {1 + rng.getrandbits(9)}'
        yield f'{{"timestamp": {20 * index}, {lengths}, "hash_ids": {blocks}}}\n'
