"""What a restore carries over from the state that it replaces, so that it lets in nobody who was shut out."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from setpoint.state import DATABASE_FILE, KEYS_FILE, REQUIRED_KEYS_FILE


class _Credential(NamedTuple):
    kind: str
    digest: str
    revoked_at: str | None


def carry_over(state: Path, restored: Path) -> list[str]:
    """Changes the database `restored`, and returns notes on what the operator now has to do."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    present, notes = _credentials(state, restored.parent), []
    if present is None:
        # With the database gone, the gateway's own file still tells whether the port asked for a key.
        was_shut = _asked_for_keys(state)
        if was_shut or (state / DATABASE_FILE).exists():
            notes.append("the replaced database cannot be read; revoke again what you revoked after the backup")
    else:
        was_shut = any(each.kind == "key" for each in present)
    with closing(sqlite3.connect(restored)) as connection, connection:
        revoking = "UPDATE credential SET revoked_at = ? WHERE digest = ? AND revoked_at IS NULL"
        revoked = [(each.revoked_at, each.digest) for each in present or () if each.revoked_at]
        if count := connection.executemany(revoking, revoked).rowcount:
            notes.append(f"tokens and keys that were revoked after the backup stay revoked: {count}")
        if was_shut and not connection.execute("SELECT 1 FROM credential WHERE kind = 'key'").fetchone():
            # The port asks for a key as long as one is on record, even a revoked one.
            columns = 'kind, name, "grant", digest, created_at, revoked_at'
            marker = ("key", "before-restore", "default", "", now, now)
            connection.execute(f"INSERT INTO credential ({columns}) VALUES (?, ?, ?, ?, ?, ?)", marker)
            notes.append(
                "the backup holds no inference key, and the inference port stays shut;"
                " make keys again with `setpoint key create`"
            )
    return notes


def _credentials(state: Path, scratch: Path) -> list[_Credential] | None:
    """None if the database is missing or damaged. A copy is read, since opening a database changes its journal."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for file in state.glob(f"{DATABASE_FILE}*"):
            if file.name.removeprefix(DATABASE_FILE) in ("", "-wal", "-journal"):
                shutil.copy(file, folder)
        try:
            with closing(sqlite3.connect(Path(folder, DATABASE_FILE))) as connection:
                rows = connection.execute("SELECT kind, digest, revoked_at FROM credential")
                return [_Credential(*row) for row in rows]
        except sqlite3.Error:
            return None


def _asked_for_keys(state: Path) -> bool:
    """As the gateway reads the file: one that cannot be read leaves the port shut."""
    try:
        files = [state / name for name in (KEYS_FILE, REQUIRED_KEYS_FILE) if (state / name).exists()]
        return any(json.loads(file.read_bytes())["required"] for file in files)
    except (OSError, ValueError, LookupError, TypeError):
        return True
