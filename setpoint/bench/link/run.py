"""Runs the chosen parts and prints their figures."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

from setpoint.bench.link import changes, priority, rates, rig, sets
from setpoint.cli.output import print_json, say, table
from setpoint.lab.namespaces import enter_user_namespace, unavailable


class Part(StrEnum):
    RATES = "rates"
    PRIORITY = "priority"
    PATH = "path"
    CHANGES = "changes"
    SETS = "sets"


def main(
    part: Annotated[list[Part] | None, typer.Option(help="Run only this part; may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Of the generated intent sets and plan changes.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Measure link shaping in a test network. Exits with 1 if a part misses its goal."""
    enter_user_namespace()
    if cause := unavailable():
        typer.echo(f"the link benchmark cannot run here: {cause}", err=True)
        raise typer.Exit(1)
    measure: dict[Part, Callable[[], rig.Result]] = {
        Part.RATES: rates.measure,
        Part.PRIORITY: priority.measure,
        Part.PATH: priority.measure_slow_path,
        Part.CHANGES: lambda: changes.measure(seed),
        Part.SETS: lambda: sets.measure(seed),
    }
    results = {}
    for each in dict.fromkeys(part or Part):
        typer.echo(f"measuring {each}", err=True)
        results[each.value] = measure[each]()
    if as_json:
        print_json({name: {"met": result.met, **result.figures} for name, result in results.items()})
    else:
        for name, result in results.items():
            rows = [
                (figure, f"{value:.4g}" if isinstance(value, float) else str(value))
                for figure, value in result.figures.items()
            ]
            say(f"{name}: {'met' if result.met else 'MISSED'} ({result.goal})", table(("figure", "value"), rows), "")
    if not all(result.met for result in results.values()):
        raise typer.Exit(1)
