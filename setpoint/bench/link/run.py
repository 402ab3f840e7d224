"""Runs the chosen parts and prints their figures."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

from setpoint.bench.link import changes, priority, rates, sets
from setpoint.bench.support.parts import ONLY_PARTS, PartResult, run_parts
from setpoint.lab.namespaces import enter_user_namespace, unavailable
from setpoint.terminal.options import Json

LinkPart = StrEnum("LinkPart", ["rates", "priority", "path", "changes", "sets"])


def main(
    part: Annotated[list[LinkPart] | None, ONLY_PARTS] = None,
    seed: Annotated[int, typer.Option(help="Of the generated intent sets and plan changes.")] = 0,
    as_json: Json = False,
) -> None:
    """Measure link shaping in a test network. Exits with 1 if a part misses its goal."""
    enter_user_namespace()
    if cause := unavailable():
        typer.echo(f"the link benchmark cannot run here: {cause}", err=True)
        raise typer.Exit(1)
    parts: dict[str, Callable[[], PartResult]] = {
        "rates": rates.measure,
        "priority": priority.measure,
        "path": priority.measure_slow_path,
        "changes": lambda: changes.measure(seed),
        "sets": lambda: sets.measure(seed),
    }
    run_parts(parts, as_json, part)
