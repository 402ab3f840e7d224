"""The state folder, where a server keeps its database and its clients find its token."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from intent.errors import InputError

TOKEN_FILE = "token"
DATABASE_FILE = "setpoint.db"
CHECKPOINTS_FILE = "checkpoints.db"
SECRET_FILES = (TOKEN_FILE, "planner-key", "kv-key", "trace-key")


def default_state_dir() -> Path:
    named = os.environ.get("SETPOINT_STATE")
    return Path(named).expanduser() if named else platformdirs.user_state_path("setpoint")


def read_token(state: Path) -> str | None:
    """The token that a server left in `state`, or None if there is none."""
    try:
        return (state / TOKEN_FILE).read_text(encoding="utf-8-sig", errors="replace").strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def owning(state: Path) -> Iterator[None]:
    """Makes the folder, and keeps any other server, or a restore, out of it."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state / "lock").open("w")
    except OSError as error:
        raise InputError(f"{state} cannot be the state folder: {error.strerror}; choose another with --state") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"another `setpoint serve` uses {state}; stop it, or choose another --state") from None
        yield
