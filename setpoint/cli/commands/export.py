"""`setpoint export`."""

import shlex
from typing import Annotated

import typer

from intent.errors import InputError, quoted, suggest
from setpoint.cli.commands.plans import plan_number
from setpoint.terminal.options import Json, State, Url, connect
from setpoint.terminal.output import print_json, say

ENGINES = ("llama.cpp", "vllm", "sglang")


def export(
    engine: Annotated[str, typer.Option(help="llama.cpp, vllm or sglang.")],
    plan: Annotated[str | None, typer.Argument(help="A plan's number, or latest; by default what is in force.")] = None,
    worker: Annotated[str | None, typer.Option(help="Only this one.")] = None,
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Print a plan as another engine's launch flags.

    Each worker gets one line. Its name, and what no flag can say, go to standard error.

    Examples:
      setpoint export --engine vllm
      setpoint export 7 --engine llama.cpp --worker w0
    """
    if engine.lower() not in ENGINES:
        raise InputError(f"unknown engine {quoted(engine)}; {suggest(engine.lower(), ENGINES)}")
    number = None if plan is None else plan_number(plan)
    with connect(url, state) as client:
        found = client.export(engine.lower(), None if plan is None else client.plan(number).id)
    names = [each.worker for each in found.workers]
    if worker is not None and worker.lower() not in names:
        raise InputError(f"there is no worker {quoted(worker)}; {suggest(worker.lower(), names)}")
    found.workers = [each for each in found.workers if worker is None or each.worker == worker.lower()]
    if as_json:
        print_json(found)
        return
    for each in found.workers:
        say(f"# worker {each.worker}", *(f"# {note}" for note in each.notes), stderr=True)
        print(shlex.join(each.flags), flush=True)  # never wrapped, since a shell reads it
