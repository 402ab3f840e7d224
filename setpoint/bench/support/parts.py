"""For benchmarks that are made of parts, each with a goal."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import typer

from setpoint.terminal.output import print_json, say, table


class Result(NamedTuple):
    goal: str
    met: bool
    figures: Mapping[str, object]


def run_parts(parts: Mapping[str, Callable[[], Result]], as_json: bool) -> None:
    """Print every part's figures. Exits with 1 if one misses its goal."""
    results = {}
    for name, measure in parts.items():
        typer.echo(f"measuring {name}", err=True)
        results[name] = measure()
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
