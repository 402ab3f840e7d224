"""How long `validate` and `status` take, from the start of the process to its end."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from intent.cluster.schema import Cluster
from setpoint.bench.support.documents import numbered_intents
from setpoint.client.rest import Client
from setpoint.processes.machine import free_port
from setpoint.serve import running
from setpoint.terminal.options import Json
from setpoint.terminal.output import REFUSED, Failure, print_json, say, table

TARGET_S = 0.7


def main(
    runs: Annotated[int, typer.Option(min=1, max=1000, help="Of each command, after one that is not counted.")] = 10,
    intents: Annotated[int, typer.Option(min=1, max=1000, help="In the file, and on the server.")] = 10,
    as_json: Json = False,
) -> int:
    """Time both commands against a real server with no workers. Exits 1 if a median is 0.7 s or more."""
    text = numbered_intents(intents)
    with (
        tempfile.TemporaryDirectory(prefix="setpoint-bench-") as folder,
        running(Cluster(workers=()), Path(folder, "state"), "127.0.0.1", 0, free_port()) as server,
        Client(server.url, server.token) as client,
    ):
        client.apply(text)
        Path(folder, "intents.yaml").write_text(text)
        commands = {
            "python alone": ["-c", ""],
            "validate": ["-m", "setpoint", "validate", "-f", f"{folder}/intents.yaml"],
            "status": ["-m", "setpoint", "status"],
        }
        environment = {**os.environ, "SETPOINT_URL": server.url, "SETPOINT_TOKEN": server.token}
        times = {name: [timed(words, environment) for _ in range(runs + 1)][1:] for name, words in commands.items()}
    results = {name: {"median_s": statistics.median(own), "max_s": max(own)} for name, own in times.items()}
    if as_json:
        print_json({"runs": runs, "intents": intents, "target_s": TARGET_S, "commands": results})
    else:
        rows = [(name, *(f"{seconds:.2f} s" for seconds in own.values())) for name, own in results.items()]
        say(table(("command", "median", "slowest"), rows), f"{runs} runs each, with {intents} intents.")
    return 0 if all(own["median_s"] < TARGET_S for own in results.values()) else REFUSED


def timed(words: list[str], environment: dict[str, str]) -> float:
    started = time.perf_counter()
    ran = subprocess.run([sys.executable, "-P", *words], env=environment, capture_output=True, text=True)
    if ran.returncode:
        raise Failure(f"`{' '.join(words[1:])}` failed: {ran.stderr.strip()}")
    return time.perf_counter() - started
