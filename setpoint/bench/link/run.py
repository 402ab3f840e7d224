"""Runs the chosen parts and prints their figures."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

from setpoint.bench.link import changes, priority, rates, sets
from setpoint.bench.support.parts import PartResult, run_parts
from setpoint.lab.namespaces import enter_user_namespace, unavailable
from setpoint.terminal.options import Json


class LinkPart(StrEnum):
    RATES = "rates"
    PRIORITY = "priority"
    PATH = "path"
    CHANGES = "changes"
    SETS = "sets"


def main(
    part: Annotated[list[LinkPart] | None, typer.Option(help="Run only this part; may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Of the generated intent sets and plan changes.")] = 0,
    as_json: Json = False,
) -> None:
    """Measure link shaping in a test network. Exits with 1 if a part misses its goal."""
    enter_user_namespace()
    if cause := unavailable():
        typer.echo(f"the link benchmark cannot run here: {cause}", err=True)
        raise typer.Exit(1)
    measure: dict[LinkPart, Callable[[], PartResult]] = {
        LinkPart.RATES: rates.measure,
        LinkPart.PRIORITY: priority.measure,
        LinkPart.PATH: priority.measure_slow_path,
        LinkPart.CHANGES: lambda: changes.measure(seed),
        LinkPart.SETS: lambda: sets.measure(seed),
    }
    run_parts({each.value: measure[each] for each in part or LinkPart}, as_json)
