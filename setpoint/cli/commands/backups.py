"""Commands that copy the state folder to a file, and back."""

from pathlib import Path
from typing import Annotated

import typer

from intent.errors import InputError
from setpoint.storage import backups
from setpoint.storage.state import DATABASE_FILE, owning
from setpoint.terminal.options import Json, State, state_dir
from setpoint.terminal.output import Failure, print_result, warn

Archive = Annotated[Path, typer.Argument(metavar="FILE", help="The backup, a ZIP file.")]


def backup(
    file: Archive,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Copy the state folder's database and secrets into one file.

    The server may be running. Whoever can read the file is an admin.

    Examples:
      setpoint backup setpoint-backup.zip
    """
    database = state_dir(state) / DATABASE_FILE
    if not database.is_file():
        raise InputError(f"{database.parent} holds no database; name the server's state folder with --state")
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise InputError("this cannot be a backup's path; name a file in a folder that exists", str(file))
    if file.exists() and file.parent.samefile(database.parent) and file.suffix != ".zip":
        raise InputError("this is a part of the state itself; choose another name", str(file))
    if file.exists() and not force:
        raise Failure(f"{file} exists; choose another name, or replace it with --force")
    contents = backups.create(database, file)
    print_result(as_json, {"file": file, **contents._asdict()}, f"{file} holds {_in_words(contents)}")


def restore(
    file: Archive,
    force: Annotated[bool, typer.Option("--force", help="Set aside the database that is there.")] = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Bring a backup back into a state folder.

    Stop the server first. What is replaced is kept, in a folder within the state folder.

    Examples:
      setpoint restore setpoint-backup.zip --force
    """
    from setpoint.processes.run_folder import used_socket_folder
    from setpoint.processes.running import find_running

    folder = state_dir(state).absolute()
    with owning(folder):
        if (run := used_socket_folder(folder)) and find_running(run):
            raise Failure(f"the processes of a killed server still use {folder}; end them with `setpoint down`")
        if (folder / DATABASE_FILE).exists() and not force:
            raise Failure(f"{folder} has a database; choose another --state, or set it aside with --force")
        contents, replaced, notes = backups.restore(file, folder)
    for note in notes:
        warn(note, "note")
    line = f"{folder} now holds {_in_words(contents)}" + (f"; what it held is in {replaced}" if replaced else "")
    print_result(as_json, {"state": folder, **contents._asdict(), "replaced": replaced, "notes": notes}, line)


def _in_words(contents: backups.Contents) -> str:
    counts = {"intent": contents.intents, "plan": contents.plans}
    return " and ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
