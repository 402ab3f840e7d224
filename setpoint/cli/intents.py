"""Commands that read or change a server's intents."""

import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from intent.errors import InputError
from intent.status import IntentStatus
from intent.status import State as IntentState
from intent.units import parse_duration
from planner.results import Applied
from setpoint.cli.files import as_one, read_files
from setpoint.cli.options import Files, Json, State, Url, connect
from setpoint.cli.output import BAD_INPUT, REFUSED, Failure, print_json, say, table, warn
from tui.wording import INTENT_COLUMNS, change_lines, forecast_lines, intent_rows, sheet

if TYPE_CHECKING:
    from setpoint.client import Client

POLL_S = 0.5

Name = Annotated[str, typer.Argument(metavar="NAME", help="The intent.")]


def plan(files: Files = None, url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Show what applying would change, and change nothing.

    Examples:
      setpoint plan -f chat.yaml
    """
    file = as_one(read_files(files))
    with connect(url, state) as client:
        _report(client.apply(file.data, file.source, dry_run=True), as_json, dry_run=True)


def apply(
    text: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]", help="What you want, in words.")] = None,
    files: Files = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Apply a sentence without asking.")] = False,
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Store intents, from files or from a sentence.

    Everything is stored or nothing is, and applying again changes nothing. A sentence is read back first.

    Examples:
      setpoint apply -f chat.yaml -f more-intents/
      setpoint apply "Chat should start answering within 800 ms"
    """
    if bool(text) == bool(files):
        raise InputError("give either a sentence or -f FILE")
    sentence = " ".join(text or [])
    if sentence == "-" or sentence.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(f"that looks like a file; write `setpoint apply -f {sentence}`")
    with connect(url, state) as client:
        if files:
            applied = client.apply(*as_one(read_files(files)))
        else:
            applied = client.accept(_confirmed(client, sentence, yes))
    _report(applied, as_json)


def status(url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Show each intent's state.

    Exits 0 whatever the states are; `wait` is the command for scripts.

    Examples:
      setpoint status
      setpoint status --json | jq '.intents[] | {name, state}'
    """
    with connect(url, state) as client:
        found = client.status()
    if as_json:
        print_json(found)
        return
    rows = [row for intent in found.intents for row in intent_rows(intent)]
    say(table(INTENT_COLUMNS, rows) if rows else "No intents yet. State one with `setpoint apply`.", "")
    say(f"Planner ({found.mode}): {found.planner}" if found.planner else f"Planner: {found.mode}", *found.notes)
    if found.unclaimed:
        say(f"Unclaimed classes, served as default: {', '.join(found.unclaimed)}")


def wait(
    name: Name,
    wanted: Annotated[IntentState, typer.Option("--for", case_sensitive=False, help="The state to wait for.")] = "met",
    timeout: Annotated[str, typer.Option(metavar="TIME", help="When to give up, with exit status 1.")] = "2m",
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Wait until an intent reaches a state.

    Examples:
      setpoint apply -f chat.yaml && setpoint wait chat --for met --timeout 2m
    """
    from setpoint.client import ApiError

    def reached(intent: IntentStatus) -> bool:
        return intent.state == wanted and intent.observed_generation >= intent.generation

    deadline = time.monotonic() + parse_duration(timeout)
    with connect(url, state) as client:
        intent = client.intent(name)
        while not reached(intent) and (left_s := deadline - time.monotonic()) > 0:
            time.sleep(min(POLL_S, left_s))
            try:
                intent = client.intent(name)
            except ApiError as error:
                # A server that restarts is worth waiting for.
                if error.status is not None or time.monotonic() >= deadline:
                    raise
    if as_json:
        print_json(intent)
    else:
        say(table(INTENT_COLUMNS, intent_rows(intent)))
    if not reached(intent):
        warn(f"{intent.name} is not {wanted} after {timeout}", "error")
        raise typer.Exit(REFUSED)


def delete(name: Name, url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Remove an intent.

    Examples:
      setpoint delete backup
    """
    with connect(url, state) as client:
        _report(client.delete(name), as_json)


def _confirmed(client: "Client", sentence: str, yes: bool) -> dict[str, Any]:
    translation = client.translate(sentence)
    if "question" in translation:
        raise Failure(f"nothing was applied. {translation['question']}", BAD_INPUT)
    say(translation["read_back"], *(f"Assumed: {each}" for each in translation["assumptions"]), stderr=True)
    if not yes:
        if not (sys.stdin and sys.stdin.isatty()):
            raise Failure("nothing was applied: there is no terminal to ask on; add --yes to accept this reading")
        print("Apply this? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("nothing was applied")
    return translation


def _report(applied: Applied, as_json: bool, dry_run: bool = False) -> None:
    for warning in applied.warnings:
        warn(warning)
    if as_json:
        print_json(applied)
        return
    done = {"created": applied.created, "changed": applied.changed, "deleted": applied.deleted}
    say(*(f"{name} {'would be ' * dry_run}{verb}" for verb, names in done.items() for name in names))
    say(*(f"{name} unchanged" for name in applied.unchanged))
    sections = {
        "Changes": change_lines(applied.changes),
        "Effect": forecast_lines(applied.predicted, {}),
        "As tc": applied.commands if dry_run else [],
    }
    if any(sections.values()):
        say("", sheet(sections))
