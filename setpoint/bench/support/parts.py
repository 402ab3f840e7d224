"""For benchmarks that are made of parts, each with a goal."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import typer
from rich.console import RenderableType

from setpoint.terminal.output import print_json, say, table


class PartResult(NamedTuple):
    goal: str
    met: bool
    figures: Mapping[str, object]


def figures_table(figures: Mapping[str, object], digits: int = 4) -> RenderableType:
    rows = [
        (name, f"{value:.{digits}g}" if isinstance(value, float) else str(value)) for name, value in figures.items()
    ]
    return table(("figure", "value"), rows)


def run_parts(parts: Mapping[str, Callable[[], PartResult]], as_json: bool) -> None:
    """Print every part's figures. Exits with 1 if one misses its goal."""
    results = {}
    for name, measure in parts.items():
        typer.echo(f"measuring {name}", err=True)
        results[name] = measure()
    if as_json:
        print_json({name: {"met": result.met, **result.figures} for name, result in results.items()})
    else:
        for name, result in results.items():
            say(f"{name}: {'met' if result.met else 'MISSED'} ({result.goal})", figures_table(result.figures), "")
    if not all(result.met for result in results.values()):
        raise typer.Exit(1)
