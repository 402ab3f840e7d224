"""Runs the comparison on the twin, or confirms it live."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from engine.reports import WorkerInfo
from intent.cluster import Cluster
from intent.errors import InputError, quoted
from planner.loop.graph import Advisor
from setpoint.advisor import advisor_for, free_port
from setpoint.bench.loop import live, report, virtual
from setpoint.bench.loop.ledger import Ledger
from setpoint.bench.loop.scenarios import TRACES, Scenario, Scenarios
from setpoint.cli.output import print_json, say
from setpoint.fleet import Fleet
from setpoint.serve import stop_on_signals


def main(
    traces: Annotated[Path, typer.Argument(help=f"A folder with {', '.join(TRACES)}.")],
    scenario: Annotated[list[str] | None, typer.Option(help="Only this one; may be repeated.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs of each on the twin.")] = 10,
    seconds: Annotated[int, typer.Option(min=180, max=3600, help="Of each run; a multiple of 60.")] = 360,
    is_live: Annotated[bool, typer.Option("--live", help="Run real servers instead of the twin.")] = False,
    server: Annotated[Path | None, typer.Option("--llama-server", envvar="LLAMA_SERVER", help="The peer.")] = None,
    gguf: Annotated[Path | None, typer.Option("--llama-gguf", envvar="LLAMA_GGUF", help="Its model.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Keep each result in this file, and skip those in it.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Measure the share of windows in which intents are met, and the goodput meanwhile."""
    known = live.SCENARIOS if is_live else Scenarios.NAMES
    if unknown := set(scenario or ()) - set(known):
        raise InputError(f"there is no such scenario as {quoted(min(unknown))} here; choose from {', '.join(known)}")
    if seconds % 60:
        raise InputError("--seconds must be a multiple of 60, so that the change falls between two windows")
    if missing := [name for name in TRACES if not (traces / name).exists()]:
        raise InputError(f"{traces} lacks {missing[0]}; docs/traces.md says where the public traces are")
    names, ledger = list(scenario or known), Ledger(resume)
    with stop_on_signals():
        with real_engine() as (info, advisor):
            scenarios = Scenarios(info, traces)
            twin = None if is_live else virtual.compare(scenarios, names, seeds, seconds, advisor, ledger)
        if twin:
            print_json(report.summary(twin) | {"runs": twin}) if as_json else say(*report.of_twin(twin))
            return
        peer = (server, gguf) if server and gguf else None
        results = {name: _live(scenarios, scenarios.make(name, 0, seconds), peer, ledger) for name in names}
    print_json(results) if as_json else say(*report.of_live(results))


@contextmanager
def real_engine() -> Iterator[tuple[WorkerInfo, Advisor]]:
    """A real worker: its measured speed is the twin's, and its model the planner's."""
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(Cluster(), Path(folder), "127.0.0.1", free_port())
        try:
            yield fleet.start().workers["w0"], advisor_for(fleet, Path(folder))
        finally:
            fleet.stop()


def _live(
    scenarios: Scenarios, scenario: Scenario, peer: tuple[Path, Path] | None, ledger: Ledger
) -> dict[str, dict[str, Any]]:
    key, space = f"{scenario.name} {scenario.seconds}", virtual.space(scenarios, scenario.name, scenario.seconds)
    say(f"running {scenario.name}", stderr=True)
    best = space.tuning(ledger.once(f"best {key}", space.best))
    results = {
        "planner": ledger.once(f"live {key} planner", live.planner, scenario),
        "best fixed": ledger.once(f"live {key} fixed", live.fixed, scenario, best),
    }
    if peer:
        results["llama-server"] = ledger.once(f"live {key} peer", live.peer, scenario, *peer)
    return results
