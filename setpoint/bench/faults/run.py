"""Injects the faults one after another, checks after each, and reports."""

import random
import statistics
import time
from collections import Counter, defaultdict
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, get_args

import typer

from intent.errors import InputError, quoted
from setpoint.bench.faults import checks
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.controls import run_controls
from setpoint.bench.faults.intent_writer import IntentWriter
from setpoint.bench.faults.invariants import Invariant, InvariantError, NoEffectError
from setpoint.bench.faults.kinds import KINDS, FaultKind, schedule
from setpoint.bench.faults.load import CLASS, CheckedLoad
from setpoint.bench.faults.status_checker import LAG_S, StatusChecker
from setpoint.bench.faults.testbed import started
from setpoint.bench.support.documents import document
from setpoint.client.rest import ApiError
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import print_json, say, table

ATTEMPTS = 4  # at a fault that has no effect
Logs = Annotated[Path | None, typer.Option(metavar="DIR", help="Keep every process's log here.")]


@dataclass
class FaultResults:
    """The results for one kind of fault."""

    seconds: list[float] = field(default_factory=list)  # of each that had an effect, until everything had been checked
    missed: int = 0
    failed_requests: int = 0
    broken: list[tuple[Invariant, str]] = field(default_factory=list)


def main(
    count: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many faults.")] = 200,
    seed: Annotated[int, typer.Option(metavar="N", help="Of their order, victims and moments.")] = 0,
    kind: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this kind. May be repeated.")] = None,
    logs: Logs = None,
    as_json: Json = False,
) -> None:
    """Break a real cluster under load, in namespaces of its own. Exits 1 if a fault did harm, or had no effect."""
    if unknown := set(kind or ()) - {each.name for each in KINDS}:
        raise InputError(f"there is no fault {quoted(min(unknown))}; use {', '.join(each.name for each in KINDS)}")
    faults = schedule([each for each in KINDS if not kind or each.name in kind], count, seed)
    by_kind: defaultdict[str, FaultResults] = defaultdict(FaultResults)
    with stop_on_signals(), started(logs) as testbed:
        began = time.monotonic()
        testbed.client.apply(document(CLASS, objectives=["bandwidth >= 30Mbit/s"]))
        with closing(CheckedLoad(testbed.inference_url, seed, clients=2, pause_s=2)) as load:
            checker = StatusChecker(testbed.client, load)
            trial = Trial(testbed, load, IntentWriter(testbed.client, random.Random(seed)), random.Random())
            for number, fault in enumerate(faults, 1):
                trial.chance.seed(f"{seed} fault {number}")
                said = _try(fault, trial, checker, by_kind[fault.name])
                say(f"{number:3}/{count} {time.monotonic() - began:5.0f} s  {fault.name:18} {said}", stderr=True)
        load.await_ends()
        time.sleep(LAG_S + 1)
        checker.close()
        figures = {"seconds": round(time.monotonic() - began), "requests": dict(load.outcomes)}
        figures |= {"changes": dict(trial.writer.replies), "status_looks": dict(checker.looks)}
        controls = _conclude(trial, checker, by_kind["the end"])
    met = _report(count, by_kind, figures, controls, as_json)
    raise typer.Exit(0 if met else 1)


def _try(fault: FaultKind, trial: Trial, checker: StatusChecker, results: FaultResults) -> str:
    misses = []
    for _ in range(ATTEMPTS):
        began, failed = time.monotonic(), trial.load.outcomes["failed"]
        try:
            with checker.planned_downtime() if fault.stops_on_purpose else nullcontext():
                _inject(fault, trial)
            checker.check()
            said = "ok"
        except NoEffectError as miss:
            results.missed += 1
            misses.append(str(miss))
            continue
        except (InvariantError, ApiError) as error:
            results.broken.append((error.invariant if isinstance(error, InvariantError) else "recovery", str(error)))
            said = f"BROKEN: {error}"
            with checker.planned_downtime():
                _restart_all(trial)
        results.seconds.append(time.monotonic() - began)
        results.failed_requests += trial.load.outcomes["failed"] - failed
        return f"{said} in {results.seconds[-1]:.1f} s" + "".join(f"; one missed: {miss}" for miss in misses)
    return f"DID NOT BITE: {misses[-1]}"


def _inject(fault: FaultKind, trial: Trial) -> None:
    """Injects the fault and runs every check, even if the fault had no effect."""
    pids, missed = trial.pids(), None
    if trial.writer.change() != "acknowledged":
        raise InvariantError("recovery", f"a change was not taken: {trial.writer.last_error}")
    try:
        fault.inject(trial)
    except NoEffectError as miss:
        missed = miss
    checks.recovered(trial)
    checks.intents(trial)
    checks.processes(trial, pids, fault.replaces)
    checks.answers(trial.load, fault.may_fail_requests)
    if missed:
        raise missed


def _restart_all(trial: Trial) -> None:
    """Restarts everything, so that the damage of one fault is not counted again with the next."""
    trial.testbed.kill_all()
    trial.testbed.start()
    checks.recovered(trial)
    trial.load.await_ends()
    trial.load.take_outcomes()
    trial.writer.reset_to(trial.writer.stored())


def _conclude(trial: Trial, checker: StatusChecker, results: FaultResults) -> dict[Invariant, bool]:
    controls = {}
    try:
        checks.answers(trial.load, may_fail=False)
        checker.check()
        checks.idle(trial.testbed)
        controls = run_controls(trial, checker)
        trial.testbed.run("down")
        checks.nothing_left(trial.testbed)
    except InvariantError as broken:
        results.broken.append((broken.invariant, str(broken)))
    return controls


def _report(
    count: int,
    by_kind: dict[str, FaultResults],
    figures: dict[str, object],
    controls: dict[Invariant, bool],
    as_json: bool,
) -> bool:
    broken = [f"{name}: {message}" for name, results in by_kind.items() for _, message in results.broken]
    by_invariant = Counter(invariant for results in by_kind.values() for invariant, _ in results.broken)
    kinds = {
        kind.name: {
            "bit": len(results.seconds),
            "missed": results.missed,
            "broken": len(results.broken),
            "failed_requests": results.failed_requests,
            "median_s": round(statistics.median(results.seconds or [0]), 1),
        }
        for kind in KINDS
        if (results := by_kind.get(kind.name))
    }
    bit = sum(len(results.seconds) for results in by_kind.values())
    met = bit == count and not broken and all(controls.values())
    figures = {
        "faults": bit,
        **figures,
        "broken": {invariant: by_invariant[invariant] for invariant in get_args(Invariant)},
    }
    figures |= {"controls_noticed": controls}
    if as_json:
        print_json({"met": met, **figures, "kinds": kinds, "findings": broken})
        return met
    rows = [(name, *map(str, row.values())) for name, row in kinds.items()]
    say(table(("fault", "bit", "missed", "broken", "failed requests", "median s"), rows), "")
    for name, value in figures.items():
        shown = ", ".join(f"{key} {each}" for key, each in value.items()) if isinstance(value, dict) else value
        say(f"{name.replace('_', ' ')}: {shown}")
    say(*broken, "met" if met else "MISSED")
    return met
