"""Runs the soak, and reads every process every few seconds."""

import random
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
import typer

from setpoint.bench.faults import checks, planning
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.intent_writer import IntentWriter
from setpoint.bench.faults.invariants import InvariantError, until
from setpoint.bench.faults.load import CLASS, PROMPTS, CheckedLoad, ask
from setpoint.bench.faults.run import Logs
from setpoint.bench.faults.testbed import CONTROL, ROLES, started
from setpoint.bench.soak.trend import trend
from setpoint.bench.support.documents import document
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import print_json, say, table

WARM_UP = 1 / 3  # of the run. The control plane's history of metrics takes ten minutes to fill
READ_EVERY_S, CHANGE_EVERY_S, TELL_EVERY_S = 5, 20, 60
PLAN_EVERY_S, PLAN_FOR_S = 120, 40
ALLOWED = {"memory_mib": 2.0, "descriptors": 1, "threads": 1}  # growth, from the first to the last quarter
_CHURN = 0.1


class ResourceSample(NamedTuple):
    second: float
    memory_mib: float  # its own: resident or swapped out, and in no file
    descriptors: int
    threads: int
    cpu_s: float


def main(
    minutes: Annotated[float, typer.Option(min=1, max=10_080, metavar="N", help="A third is warm-up.")] = 45,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the requests and the changes.")] = 0,
    logs: Logs = None,
    as_json: Json = False,
) -> None:
    """Keep a real cluster busy, in namespaces of its own. Exits 1 if a process grows, or anything goes wrong."""
    with stop_on_signals(), started(logs) as testbed:
        testbed.client.apply(document(CLASS, objectives=["ttft p95 <= 5s", "itl p95 <= 1s", "error_rate <= 1%"]))
        with closing(CheckedLoad(testbed.inference_url, seed, clients=1, pause_s=2, churn=_CHURN)) as load:
            trial = Trial(testbed, load, IntentWriter(testbed.client, random.Random(seed)), random.Random(seed))
            pids = trial.pids()
            with ExitStack() as violation:
                readings = _soak(trial, 60 * minutes, violation)
            plans = sum(plan.proposed_by != "stated" for plan in testbed.client.plans())
        findings = _findings(trial, pids) + ([] if plans else ["the planner made no plan"])
    processes = {
        role: _judged([each for each in readings[role] if each.second >= 60 * minutes * WARM_UP]) for role in ROLES
    }
    findings += [
        f"{role} grew in {name}" for role, judged in processes.items() for name in ALLOWED if not judged[name]["flat"]
    ]
    cores = sum((each[-1].cpu_s - each[0].cpu_s) / (each[-1].second - each[0].second) for each in readings.values())
    figures = {
        "minutes": minutes,
        "cores": round(cores, 2),
        "requests": dict(load.outcomes),
        "changes": dict(trial.writer.replies),
    }
    if as_json:
        print_json({"met": not findings, **figures, "processes": processes, "findings": findings})
    else:
        rows = [
            (role, name, *(f"{value:g}" for value in list(row.values())[:-1]), "flat" if row["flat"] else "GROWS")
            for role, judged in processes.items()
            for name, row in judged.items()
        ]
        say(table(("process", "after warm-up", "early", "late", "peak", "an hour", "verdict"), rows), "")
        say(*(f"{name}: {value}" for name, value in figures.items()), *findings, "MISSED" if findings else "met")
    raise typer.Exit(1 if findings else 0)


def _soak(trial: Trial, seconds: float, violation: ExitStack) -> dict[str, list[ResourceSample]]:
    """Now and then, `violation` holds a miss that takes a plan to mend."""
    readings, began, turn = defaultdict(list), time.monotonic(), 0
    while (second := time.monotonic() - began) < seconds + READ_EVERY_S:
        for role, found in trial.testbed.processes().items():
            if role in ROLES and (reading := _read(found[0], second)):
                readings[role].append(reading)
        if turn % (CHANGE_EVERY_S // READ_EVERY_S) == 0:
            trial.writer.change()
            _replace_a_class(trial, turn)
        if (since_s := turn * READ_EVERY_S % PLAN_EVERY_S) == 0:
            violation.enter_context(planning.forcing_a_plan(trial))
        elif since_s == PLAN_FOR_S:
            violation.close()
        if turn % (TELL_EVERY_S // READ_EVERY_S) == 0:
            now = (f"{role} {each[-1].memory_mib:.1f} MiB {each[-1].descriptors} fd" for role, each in readings.items())
            say(
                f"{second / 60:3.0f} min  {trial.load.outcomes.total()} requests  {', '.join(sorted(now))}", stderr=True
            )
        turn += 1
        time.sleep(READ_EVERY_S * trial.chance.uniform(0.9, 1.1))  # or each reading would meet the same part of a tick
    return readings


def _replace_a_class(trial: Trial, turn: int) -> None:
    """Replaces a class by one with a new name. The server must keep nothing for the old one."""
    client, name = trial.testbed.client, f"passing-{turn}"
    gone = [each.name for each in client.status().intents if each.name.startswith("passing-")]
    client.apply(document(name, priority="low", objectives=["ttft p95 <= 10s"]), delete=gone)
    ask(trial.load.http, PROMPTS[0], traffic_class=name, max_tokens=1)


def _read(process: psutil.Process, second: float) -> ResourceSample | None:
    try:
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
        kib, times = sum(int(fields[name].split()[0]) for name in ("RssAnon", "VmSwap")), process.cpu_times()
        return ResourceSample(second, kib / 1024, process.num_fds(), process.num_threads(), times.user + times.system)
    except (OSError, KeyError, psutil.Error):
        return None


def _judged(readings: list[ResourceSample]) -> dict[str, dict[str, float]]:
    trends = {name: trend([(each.second, getattr(each, name)) for each in readings]) for name in ALLOWED}
    return {
        name: {key: round(value, 1) for key, value in each._asdict().items()} | {"flat": each.is_flat(ALLOWED[name])}
        for name, each in trends.items()
    }


def _findings(trial: Trial, pids: dict[str, int]) -> list[str]:
    """Runs the fault benchmark's checks, stops the server cleanly, and returns the first check that failed."""
    testbed = trial.testbed
    try:
        checks.answers(trial.load, may_fail=False)
        checks.intents(trial)
        checks.processes(trial, pids, replaced=())
        checks.idle(testbed)
        testbed.process(CONTROL).terminate()
        until("the control plane has ended", lambda: CONTROL not in testbed.processes())
        checks.nothing_left(testbed)
    except InvariantError as broken:
        return [str(broken)]
    return []
