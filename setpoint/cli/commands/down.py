"""The command that clears what a killed control plane left."""

import sqlite3
import time
from contextlib import suppress

import typer

from setpoint.storage.downtime import note_down
from setpoint.storage.state import DATABASE_FILE, LOCK_FILE, owning
from setpoint.terminal.options import Json, State, state_dir
from setpoint.terminal.output import REFUSED, print_json, say, warn, working


def down(state: State = None, as_json: Json = False) -> None:
    """End the processes that a killed server left, and remove their sockets and tc trees.

    Open requests may finish first. Intents, plans and cached KV stay.

    Examples:
      setpoint down
      setpoint down --state /var/lib/setpoint
    """
    from setpoint.processes.cleanup import Cleared, sweep_all

    folder, cleared = state_dir(state).absolute(), Cleared()
    if (folder / LOCK_FILE).exists():
        with owning(folder, "send it SIGTERM, and it takes everything down itself"), working("ending processes"):
            cleared = sweep_all(folder)
            if (folder / DATABASE_FILE).exists():
                with suppress(sqlite3.Error):  # on a full disk, the time until the next start counts as an outage
                    note_down(folder / DATABASE_FILE, time.time())
    if as_json:
        print_json(cleared)
    elif cleared == Cleared():
        say(f"nothing was left of a server in {folder}")
    else:
        say(*(f"ended {name}" for name in cleared.processes), *(f"unshaped link {name}" for name in cleared.links))
        say(f"removed {cleared.files} of their files")
    for problem in cleared.problems:
        warn(problem, "error")
    if cleared.problems:
        raise typer.Exit(REFUSED)
