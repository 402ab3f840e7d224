"""Deals the faults one after another, checks after each, and reports."""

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
from setpoint.bench.faults.account import LAG_S, Account
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.controls import run_controls
from setpoint.bench.faults.kinds import KINDS, Kind, schedule
from setpoint.bench.faults.ledger import Ledger, document
from setpoint.bench.faults.load import CLASS, Load
from setpoint.bench.faults.patience import Broken, Missed, Promise
from setpoint.bench.faults.rig import started
from setpoint.client.rest import ApiError
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import print_json, say, table

ATTEMPTS = 4  # at one fault that does not bite
Logs = Annotated[Path | None, typer.Option(metavar="DIR", help="Keep every process's log here.")]


@dataclass
class Tally:
    """Of one kind."""

    seconds: list[float] = field(default_factory=list)  # of each that bit, until everything had been checked
    missed: int = 0
    failed_requests: int = 0
    broken: list[tuple[Promise, str]] = field(default_factory=list)


def main(
    count: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many faults.")] = 200,
    seed: Annotated[int, typer.Option(metavar="N", help="Of their order, victims and moments.")] = 0,
    kind: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this kind. May be repeated.")] = None,
    logs: Logs = None,
    as_json: Json = False,
) -> None:
    """Break a real cluster under load, in namespaces of its own. Exits 1 unless every fault bit and did no harm."""
    if unknown := set(kind or ()) - {each.name for each in KINDS}:
        raise InputError(f"there is no fault {quoted(min(unknown))}; use {', '.join(each.name for each in KINDS)}")
    faults = schedule([each for each in KINDS if not kind or each.name in kind], count, seed)
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    with stop_on_signals(), started(logs) as rig:
        began = time.monotonic()
        rig.client.apply(document(CLASS, objectives=["bandwidth >= 30Mbit/s"]))
        with closing(Load(rig.inference_url, seed, clients=2, pause_s=2)) as load:
            account = Account(rig.client, load)
            trial = Trial(rig, load, Ledger(rig.client, random.Random(seed)), random.Random())
            for number, fault in enumerate(faults, 1):
                trial.chance.seed(f"{seed} fault {number}")
                said = _try(fault, trial, account, tallies[fault.name])
                say(f"{number:3}/{count} {time.monotonic() - began:5.0f} s  {fault.name:18} {said}", stderr=True)
        load.await_ends()
        time.sleep(LAG_S + 1)
        account.close()
        figures = {"seconds": round(time.monotonic() - began), "requests": dict(load.fates)}
        figures |= {"changes": dict(trial.ledger.replies), "status_looks": dict(account.looks)}
        controls = _conclude(trial, account, tallies["the end"])
    met = _report(count, tallies, figures, controls, as_json)
    raise typer.Exit(0 if met else 1)


def _try(fault: Kind, trial: Trial, account: Account, tally: Tally) -> str:
    misses = []
    for _ in range(ATTEMPTS):
        began, failed = time.monotonic(), trial.load.fates["failed"]
        try:
            with account.excusing() if fault.stops_on_purpose else nullcontext():
                _deal(fault, trial)
            account.check()
            said = "ok"
        except Missed as miss:
            tally.missed += 1
            misses.append(str(miss))
            continue
        except (Broken, ApiError) as error:
            tally.broken.append((error.promise if isinstance(error, Broken) else "recovery", str(error)))
            said = f"BROKEN: {error}"
            with account.excusing():
                _start_afresh(trial)
        tally.seconds.append(time.monotonic() - began)
        tally.failed_requests += trial.load.fates["failed"] - failed
        return f"{said} in {tally.seconds[-1]:.1f} s" + "".join(f"; one missed: {miss}" for miss in misses)
    return f"DID NOT BITE: {misses[-1]}"


def _deal(fault: Kind, trial: Trial) -> None:
    """One that misses is checked all the same."""
    pids, missed = trial.pids(), None
    if trial.ledger.change() != "acknowledged":
        raise Broken("recovery", f"a change was not taken: {trial.ledger.last_error}")
    try:
        fault.deal(trial)
    except Missed as miss:
        missed = miss
    checks.recovered(trial)
    checks.intents(trial)
    checks.processes(trial, pids, fault.replaces)
    checks.answers(trial.load, fault.may_fail_requests)
    if missed:
        raise missed


def _start_afresh(trial: Trial) -> None:
    """So that one fault's harm is not counted again with the next."""
    trial.rig.kill_all()
    trial.rig.start()
    checks.recovered(trial)
    trial.load.await_ends()
    trial.load.take_fates()
    trial.ledger.believe(trial.ledger.stored())


def _conclude(trial: Trial, account: Account, tally: Tally) -> dict[Promise, bool]:
    controls = {}
    try:
        checks.answers(trial.load, may_fail=False)
        account.check()
        checks.idle(trial.rig)
        controls = run_controls(trial, account)
        trial.rig.run("down")
        checks.nothing_left(trial.rig)
    except Broken as broken:
        tally.broken.append((broken.promise, str(broken)))
    return controls


def _report(
    count: int, tallies: dict[str, Tally], figures: dict[str, object], controls: dict[Promise, bool], as_json: bool
) -> bool:
    broken = [f"{name}: {message}" for name, tally in tallies.items() for _, message in tally.broken]
    by_promise = Counter(promise for tally in tallies.values() for promise, _ in tally.broken)
    kinds = {
        kind.name: {
            "bit": len(tally.seconds),
            "missed": tally.missed,
            "broken": len(tally.broken),
            "failed_requests": tally.failed_requests,
            "median_s": round(statistics.median(tally.seconds or [0]), 1),
        }
        for kind in KINDS
        if (tally := tallies.get(kind.name))
    }
    bit = sum(len(tally.seconds) for tally in tallies.values())
    met = bit == count and not broken and all(controls.values())
    figures = {"faults": bit, **figures, "broken": {promise: by_promise[promise] for promise in get_args(Promise)}}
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
