"""For benchmarks that are made of parts, each with a goal."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import typer
from rich.console import RenderableType

from setpoint.terminal.output import Failure, print_json, say, table
from setpoint.traffic.load import Result

ONLY_PARTS = typer.Option(help="Run only this part; may be repeated.")


class PartResult(NamedTuple):
    goal: str
    met: bool
    figures: Mapping[str, object]


def require_success(results: Iterable[Result]) -> None:
    if error := next((result.error for result in results if result.error), None):
        raise Failure(f"a request failed, which voids the figures: {error}")


def figures_table(figures: Mapping[str, object], digits: int = 4) -> RenderableType:
    rows = [
        (name, f"{value:.{digits}g}" if isinstance(value, float) else str(value)) for name, value in figures.items()
    ]
    return table(("figure", "value"), rows)


def run_parts(
    parts: Mapping[str, Callable[[], PartResult]],
    as_json: bool,
    only: Iterable[str] | None = None,
    peers: Collection[str] = (),
) -> None:
    """Measure the parts, by default all, and print their figures. Exits with 1 if one misses its goal.

    The parts in `peers` measure other software, for comparison, and do not count.
    """
    results = {}
    for name in dict.fromkeys(map(str, only or parts)):
        typer.echo(f"measuring {name}", err=True)
        results[name] = parts[name]()
    if as_json:
        print_json({name: {"met": result.met, **result.figures} for name, result in results.items()})
    else:
        for name, result in results.items():
            say(f"{name}: {'met' if result.met else 'MISSED'} ({result.goal})", figures_table(result.figures), "")
    if not all(result.met for name, result in results.items() if name not in peers):
        raise typer.Exit(1)
