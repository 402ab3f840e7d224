"""Finds benchmarks among the modules of `setpoint.bench`, and imports only the one that runs."""

import importlib
import pkgutil
import re
from pathlib import Path

import typer

import setpoint.bench
from intent.errors import InputError, quoted
from setpoint.terminal.output import print_json, say, table


def bench(context: typer.Context) -> None:
    """Run a benchmark, or list them."""
    sources = _benchmarks()
    if not context.args or context.args[0] in ("--help", "-h", "--json"):
        _list(sources, as_json="--json" in context.args)
        return
    name, *args = context.args
    if name not in sources:
        raise InputError(f"there is no benchmark {quoted(name)}; `setpoint bench` lists them")
    status = load(name)(args, prog_name=f"setpoint bench {name}", standalone_mode=False)
    raise typer.Exit(status if isinstance(status, int) else 0)


def load(name: str) -> typer.Typer:
    app = typer.Typer(rich_markup_mode=None, add_completion=False, pretty_exceptions_enable=False)
    app.command()(importlib.import_module(f"setpoint.bench.{name.replace('-', '_')}").main)
    return app


def _benchmarks() -> dict[str, str]:
    """The source of each module that has a `main`; the others are their helpers."""
    sources = {}
    for folder in setpoint.bench.__path__:
        for module in pkgutil.iter_modules([folder]):
            path = Path(folder, f"{module.name}/__init__.py" if module.ispkg else f"{module.name}.py")
            source = path.read_text(encoding="utf-8")
            if re.search(r"^(def|from \S+ import) main\b", source, re.MULTILINE):
                sources[module.name.replace("_", "-")] = source
    return sources


def _list(sources: dict[str, str], as_json: bool) -> None:
    about = {name: source.partition("\n")[0].strip('"') for name, source in sources.items()}
    if as_json:
        print_json({"benchmarks": about})
        return
    say("Usage: setpoint bench NAME [--json] [OPTIONS]", "", table(("name", "measures"), about.items()), "")
    say("`setpoint bench NAME --help` lists a benchmark's own options.")
