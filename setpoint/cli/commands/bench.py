"""Finds benchmarks among the modules of `setpoint.bench`, and imports only the one that runs."""

import importlib
import pkgutil
from pathlib import Path

import typer

import setpoint.bench
from intent.errors import InputError, quoted
from setpoint.terminal.output import print_json, say, table


def bench(context: typer.Context) -> None:
    """Run a benchmark, or list them."""
    about = _benchmarks()
    if not context.args or context.args[0] in ("--help", "-h", "--json"):
        _list(about, as_json="--json" in context.args)
        return
    name, *args = context.args
    if name not in about:
        raise InputError(f"there is no benchmark {quoted(name)}; `setpoint bench` lists them")
    status = load(name)(args, prog_name=f"setpoint bench {name}", standalone_mode=False)
    raise typer.Exit(status if isinstance(status, int) else 0)


def load(name: str) -> typer.Typer:
    app = typer.Typer(rich_markup_mode=None, add_completion=False, pretty_exceptions_enable=False)
    module = importlib.import_module(f"setpoint.bench.{name.replace('-', '_')}")
    if hasattr(module, "__path__"):
        module = importlib.import_module(f"{module.__name__}.run")
    app.command()(module.main)
    return app


def _benchmarks() -> dict[str, str]:
    """What each one measures: the first line of its module, or of its package."""
    about = {}
    for folder in setpoint.bench.__path__:
        for module in pkgutil.iter_modules([folder]):
            path = Path(folder, f"{module.name}/__init__.py" if module.ispkg else f"{module.name}.py")
            source = path.read_text(encoding="utf-8")
            if path.with_name("run.py").exists() or "\ndef main(" in source:
                about[module.name.replace("_", "-")] = source.partition("\n")[0].strip('"')
    return about


def _list(about: dict[str, str], as_json: bool) -> None:
    if as_json:
        print_json({"benchmarks": about})
        return
    say("Usage: setpoint bench NAME [--json] [OPTIONS]", "", table(("name", "measures"), about.items()), "")
    say("`setpoint bench NAME --help` lists a benchmark's own options.")
