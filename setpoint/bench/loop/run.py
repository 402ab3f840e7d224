"""Runs the comparison on the twin, or confirms it live."""

from pathlib import Path
from typing import Annotated, Any

import typer

from intent.errors import InputError, quoted
from intent.llm.client import Endpoint
from setpoint.bench.loop import live, report, virtual
from setpoint.bench.loop.results import ResultCache
from setpoint.bench.loop.rig import real_fleet
from setpoint.bench.loop.scenarios import STEADY, STEADY_S, TRACES, Scenario, Scenarios
from setpoint.bench.loop.strategies import PatientAdvisor
from setpoint.serve import stop_on_signals
from setpoint.terminal.output import print_json, say


def main(
    traces: Annotated[Path, typer.Argument(help=f"A folder with {', '.join(TRACES)}.")],
    scenario: Annotated[list[str] | None, typer.Option(help="Only this one; may be repeated.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs of each on the twin.")] = 10,
    seconds: Annotated[int, typer.Option(min=180, max=3600, help="Of each run; a multiple of 60.")] = 720,
    is_live: Annotated[bool, typer.Option("--live", help="Run real servers instead of the twin.")] = False,
    server: Annotated[Path | None, typer.Option("--llama-server", envvar="LLAMA_SERVER", help="The peer.")] = None,
    gguf: Annotated[Path | None, typer.Option("--llama-gguf", envvar="LLAMA_GGUF", help="Its model.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Keep each result in this file, and skip those in it.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Measure the share of windows in which intents are met, and the goodput meanwhile."""
    known = (*(live.SCENARIOS if is_live else Scenarios.NAMES), STEADY)
    if unknown := set(scenario or ()) - set(known):
        raise InputError(f"there is no such scenario as {quoted(min(unknown))} here; choose from {', '.join(known)}")
    if seconds % 60:
        raise InputError("--seconds must be a multiple of 60, so that the change falls between two windows")
    if missing := [name for name in TRACES if not (traces / name).exists()]:
        raise InputError(f"{traces} lacks {missing[0]}; docs/reference/traces.md says where the public traces are")
    names, cache = [name for name in scenario or known if name != STEADY], ResultCache(resume)
    with_steady, runs, steady = STEADY in (scenario or known), dict[str, Any](), list[dict[str, Any]]()
    with stop_on_signals():
        with real_fleet() as (fleet, info):
            scenarios = Scenarios(info, traces)
            advisor = PatientAdvisor(
                Endpoint(f"{fleet.inference_url}/v1", fleet.cluster.served[0].name, fleet.planner_key)
            )
            if names and not is_live:
                runs = virtual.compare(scenarios, names, seeds, seconds, advisor, cache)
            if with_steady and not is_live:
                steady = virtual.steady(scenarios, seeds, advisor, cache)
        if is_live:
            peer = (server, gguf) if server and gguf else None
            runs = {name: _live(scenarios, scenarios.make(name, 0, seconds), peer, cache) for name in names}
            if with_steady:
                steady = [cache.once(f"live {STEADY}", live.planner, scenarios.make(STEADY, 0, STEADY_S))]
    if as_json:
        print_json((report.summary(runs) if runs and not is_live else {}) | {"runs": runs, STEADY: steady})
    else:
        say(*((report.of_live if is_live else report.of_twin)(runs) if runs else ()), *report.of_steady(steady))


def _live(
    scenarios: Scenarios, scenario: Scenario, peer: tuple[Path, Path] | None, cache: ResultCache
) -> dict[str, dict[str, Any]]:
    key, space = f"{scenario.name} {scenario.seconds}", virtual.space(scenarios, scenario.name, scenario.seconds)
    say(f"running {scenario.name}", stderr=True)
    best = space.tuning(virtual.best(scenarios, scenario.name, space, scenario.seconds, cache))
    results = {
        "planner": cache.once(f"live {key} planner", live.planner, scenario),
        "best fixed": cache.once(f"live {key} fixed", live.fixed, scenario, best),
    }
    if peer:
        shorter = scenarios.make(scenario.name, 0, live.PEER_S)
        results["llama-server"] = cache.once(f"live {scenario.name} {live.PEER_S} peer", live.peer, shorter, *peer)
    return results
