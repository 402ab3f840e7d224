"""The state folder, where a server keeps its database and its clients find its token."""

import os
from pathlib import Path

import platformdirs

TOKEN_FILE = "token"
DATABASE_FILE = "setpoint.db"


def default_state_dir() -> Path:
    named = os.environ.get("SETPOINT_STATE")
    return Path(named).expanduser() if named else platformdirs.user_state_path("setpoint")


def read_token(state: Path) -> str | None:
    """The token that a server left in `state`, or None if there is none."""
    try:
        return (state / TOKEN_FILE).read_text(encoding="utf-8-sig", errors="replace").strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
