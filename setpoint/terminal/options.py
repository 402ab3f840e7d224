"""The options that commands share, and the connection that they describe."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from intent.period import read_time
from setpoint.storage.state import TOKEN_FILE, default_state_dir, read_token
from setpoint.terminal.output import BAD_INPUT, REFUSED, Failure

if TYPE_CHECKING:
    from setpoint.client.rest import Client

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else, on standard output.")]
Url = Annotated[
    str | None,
    typer.Option("--url", envvar="SETPOINT_URL", metavar="URL", help="The server; by default http://127.0.0.1:8700."),
]
State = Annotated[
    Path | None,
    typer.Option("--state", envvar="SETPOINT_STATE", metavar="DIR", help="The state folder, which holds the token."),
]
Files = Annotated[
    list[str] | None,
    typer.Option("--file", "-f", metavar="FILE", help="A YAML or JSON file, a folder of them, or -. May be repeated."),
]
Text = Annotated[list[str] | None, typer.Argument(metavar="[TEXT]", help="What you want, in words.")]
Answers = Annotated[
    list[str] | None,
    typer.Option("--answer", metavar="TEXT", help="The answer to the sentence's question. Repeat it for the next."),
]
Limit = Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many of the latest.")]


def _with_zone(text: str | None) -> str | None:
    """A time with no zone is in this machine's, which the server does not know."""
    time = None if text is None else read_time(text)
    return time.astimezone().isoformat() if isinstance(time, datetime) else text


_WHEN = "how long ago, such as 12h, or a time, such as 2026-03-02T08:00."
Since = Annotated[str | None, typer.Option(metavar="TIME", callback=_with_zone, help=f"From: {_WHEN}")]
At = Annotated[str | None, typer.Option(metavar="TIME", callback=_with_zone, help=f"By default now: {_WHEN}")]
Until = Annotated[str | None, typer.Option(metavar="TIME", callback=_with_zone, help=f"Up to: {_WHEN}")]


class Group(NamedTuple):
    """A command that has commands of its own."""

    help: str
    commands: dict[str, Callable[..., None]]


def state_dir(state: Path | None) -> Path:
    return state.expanduser() if state else default_state_dir()


@contextmanager
def connect(url: str | None, state: Path | None) -> Iterator["Client"]:
    """A client whose errors end the command with the right exit status."""
    from setpoint.client.rest import DEFAULT_URL, ApiError, Client

    given = os.environ.get("SETPOINT_TOKEN", "").strip()
    token = given or read_token(state_dir(state))
    try:
        client = Client(url or DEFAULT_URL, token, os.environ.get("SETPOINT_CA"))
    except ValueError as error:
        raise Failure(str(error), BAD_INPUT) from error
    try:
        with client:
            yield client
    except ApiError as error:
        if error.status != 401:
            raise Failure(str(error), BAD_INPUT if error.bad_input else REFUSED) from error
        origin = "SETPOINT_TOKEN" if given else state_dir(state) / TOKEN_FILE
        cause = f"the server refused the token in {origin}" if token else f"there is no token in {origin}"
        raise Failure(f"{cause}; set SETPOINT_TOKEN, or name the server's state folder with --state") from error


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's first parameter, `client`, by --url and --state. They go before its last one, --json."""

    def connected(*, url: Url = None, state: State = None, **options: object) -> None:
        with connect(url, state) as client:
            command(client, **options)

    _, *own, as_json = inspect.signature(command).parameters.values()
    url, state, _ = inspect.signature(connected).parameters.values()
    connected.__signature__ = inspect.Signature([*own, url, state, as_json.replace(kind=url.kind)])  # type: ignore[attr-defined]
    return connected


def intent_names(incomplete: str) -> list[str]:
    """Intent names for shell completion. On any error there are none."""
    try:
        with connect(os.environ.get("SETPOINT_URL"), None) as client:
            return [intent.name for intent in client.status().intents if intent.name.startswith(incomplete)]
    except (Failure, OSError):
        return []


Name = Annotated[str, typer.Argument(metavar="NAME", help="The intent.", autocompletion=intent_names)]
