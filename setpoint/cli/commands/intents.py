"""Commands that read a server's intents."""

import time
from typing import Annotated, Literal

import typer

from intent.status import IntentStatus
from intent.units import parse_duration
from intent.vocabulary import LINK_METRICS
from setpoint.client.rest import ApiError, Client
from setpoint.terminal.options import Json, Name, intent_names
from setpoint.terminal.output import REFUSED, print_file, print_json, print_result, say, table, warn, working
from tui.text.wording import INTENT_COLUMNS, intent_rows

POLL_S = 0.5
MOST_HINTS = 3
Awaited = Literal["met", "recovering", "violated", "unknown", "infeasible"]


def status(client: Client, as_json: Json = False) -> None:
    """Show each intent's state.

    Exits 0 whatever the states are; `wait` is the command for scripts.

    Examples:
      setpoint status
      setpoint status --json | jq '.intents[] | {name, state}'
    """
    found = client.status()
    if as_json:
        print_json(found)
        return
    rows = [row for intent in found.intents for row in intent_rows(intent)]
    say(table(INTENT_COLUMNS, rows, "No intents yet. State one with `setpoint apply`."), "")
    say(f"Planner ({found.mode}): {found.planner}" if found.planner else f"Planner: {found.mode}", *found.notes)
    say(*[hint for intent in found.intents if (hint := _how_to_judge(intent, found.inference_port))][:MOST_HINTS])
    if found.unclaimed:
        say(f"Unclaimed classes, served as default: {', '.join(found.unclaimed)}")


def _how_to_judge(intent: IntentStatus, port: int) -> str | None:
    needed = max((each.samples_needed for each in intent.objectives if each.metric not in LINK_METRICS), default=0)
    if needed <= 0:
        return None
    how = f"send requests to port {port} with the header `X-Setpoint-Class: {intent.traffic_class}`"
    return f"To judge {intent.name}, its window needs {needed} more {'sample' if needed == 1 else 'samples'}: {how}."


def wait(
    client: Client,
    name: Name,
    wanted: Annotated[Awaited, typer.Option("--for", case_sensitive=False, help="The state to wait for.")] = "met",
    timeout: Annotated[str, typer.Option(metavar="TIME", help="When to give up, with exit status 1.")] = "2m",
    as_json: Json = False,
) -> None:
    """Wait until an intent reaches a state.

    `recovering` is reached once every objective holds since the latest change, and also when the intent is met.

    Examples:
      setpoint apply -f chat.yaml && setpoint wait chat --for met --timeout 2m
      setpoint wait chat --for recovering
    """

    def reached(intent: IntentStatus) -> bool:
        is_there = intent.holds_now if wanted == "recovering" else intent.state == wanted
        return is_there and intent.observed_generation >= intent.generation

    deadline = time.monotonic() + parse_duration(timeout)
    with working(f"Waiting for {name}") as progress:
        intent = client.intent(name)
        while not reached(intent) and (left_s := deadline - time.monotonic()) > 0:
            progress(f"{intent.name} is {intent.state}, {left_s:.0f}s left: {intent.reason}")
            time.sleep(min(POLL_S, left_s))
            try:
                intent = client.intent(name)
            except ApiError as error:
                # A server that restarts is worth waiting for.
                if error.status is not None or time.monotonic() >= deadline:
                    raise
    print_result(as_json, intent, table(INTENT_COLUMNS, intent_rows(intent)))
    if not reached(intent):
        warn(f"{intent.name} is not {wanted} after {timeout}", "error")
        raise typer.Exit(REFUSED)


def get(
    client: Client,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="By default all.", autocompletion=intent_names)
    ] = None,
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o", case_sensitive=False)] = "yaml",
    as_json: Json = False,
) -> None:
    """Print stored intents, in a form that applies again unchanged.

    Examples:
      setpoint get -o yaml > intents.yaml
      setpoint get chat | sed s/800ms/600ms/ | setpoint apply -f -
    """
    if names and names[0] in ("intent", "intents") and all(i.name != names[0] for i in client.status().intents):
        names = names[1:]  # as kubectl has taught
    wanted = dict.fromkeys(name.lower() for name in names or ())
    manifests = [client.manifest(name) for name in wanted] or [client.manifest()]
    text = "---\n".join(manifest.yaml for manifest in manifests)
    if as_json or output == "json":
        from ruamel.yaml import YAML  # not the reader of files: a server may hold more than one file may

        print_json(list(YAML(typ="safe", pure=True).load_all(text)))
    else:
        print_file(text)
