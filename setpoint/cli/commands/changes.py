"""Commands that change a server's intents or its cluster, or show what a change would do."""

from typing import Annotated

import typer

from intent.errors import InputError
from planner.api.results import Applied
from setpoint.cli.commands.cluster import report_cluster
from setpoint.cli.conversation import apply_sentence
from setpoint.cli.files import File, as_one, holds_cluster, read_files
from setpoint.client.rest import Client
from setpoint.terminal.options import Answers, Files, Json, Name, Text
from setpoint.terminal.output import print_json, say, warn, working
from tui.text.wording import change_lines, effect_lines, sheet

Prune = Annotated[bool, typer.Option("--prune", help="Also delete every intent that the files lack.")]


def plan(client: Client, files: Files = None, prune: Prune = False, as_json: Json = False) -> None:
    """Show what applying would change, and change nothing.

    Examples:
      setpoint plan -f chat.yaml
      setpoint plan -f intents/ --prune
      setpoint plan -f cluster.yaml
    """
    _send(client, as_one(read_files(files)), prune, as_json, dry_run=True)


def apply(
    client: Client,
    text: Text = None,
    files: Files = None,
    prune: Prune = False,
    answers: Answers = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Apply a sentence without asking.")] = False,
    as_json: Json = False,
) -> None:
    """Store intents, from files or from a sentence, or change the cluster.

    Everything is stored or nothing is, and applying again changes nothing. A sentence is read back first, and you can
    correct the reading in your editor.

    Examples:
      setpoint apply -f chat.yaml -f more-intents/
      setpoint apply -f intents/ --prune
      setpoint apply -f cluster.yaml
      setpoint apply "Chat should start answering within 800 ms"
    """
    if bool(text) == bool(files):
        raise InputError("give either a sentence or -f FILE")
    if (prune and text) or (answers and files):
        raise InputError("--prune goes with -f FILE, and --answer with a sentence")
    sentence = " ".join(text or [])
    if sentence == "-" or sentence.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(f"that looks like a file; write `setpoint apply -f {sentence}`")
    if files:
        _send(client, as_one(read_files(files)), prune, as_json, dry_run=False)
    else:
        _report(apply_sentence(client, sentence, answers or [], yes), as_json)


def delete(client: Client, name: Name, as_json: Json = False) -> None:
    """Remove an intent.

    Examples:
      setpoint delete backup
    """
    _report(client.delete(name), as_json)


def _send(client: Client, file: File, prune: bool, as_json: bool, dry_run: bool) -> None:
    activity = "Planning" if dry_run else "Applying"
    if not holds_cluster(file):
        with working(activity):
            applied = client.apply(*file, dry_run=dry_run, prune=prune)
        _report(applied, as_json, dry_run)
    elif prune:
        raise InputError("--prune goes with intents; a cluster file always removes what it lacks")
    else:
        with working(activity):
            changed = client.apply_cluster(*file, dry_run=dry_run)
        report_cluster(changed, as_json)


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
        "Read as": applied.readings,
        "Changes": change_lines(applied.changes),
        "Effect": effect_lines(applied),
        "As tc": applied.commands if dry_run else [],
    }
    if any(sections.values()):
        say("", sheet(sections))
