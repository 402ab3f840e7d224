"""Carries revocations over from the state that a restore replaces, so that a revoked credential stays revoked."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from setpoint.storage.state import DATABASE_FILE, KEYS_FILE, REQUIRED_KEYS_FILE, read_token

_COLUMNS = 'kind, name, "grant", digest, created_at, revoked_at'
_INSERT = f"INSERT OR IGNORE INTO credential ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"


class _Credential(NamedTuple):
    kind: str
    name: str
    grant: str
    digest: str
    created_at: str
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
            marker = ("key", "before-restore", "default", "", now, now)
            connection.execute(_INSERT, marker)
            notes.append(
                "the backup holds no inference key, and the inference port stays shut;"
                " make keys again with `setpoint key create`"
            )
        _remember(connection, [each for each in present or () if each.revoked_at])
    if read_token(state) not in (None, read_token(restored.parent)):
        notes.append("the server's own token is again the backup's; if you had replaced it, replace it again")
    return notes


def _remember(connection: sqlite3.Connection, revoked: list[_Credential]) -> None:
    """Adds the revoked credentials that this backup lacks, since a backup that is restored later may hold them."""
    known = connection.execute("SELECT kind, name, digest FROM credential").fetchall()
    names, digests = {(kind, name) for kind, name, _ in known}, {digest for _, _, digest in known}
    for each in revoked:
        if each.digest not in digests:
            is_taken = (each.kind, each.name) in names
            connection.execute(_INSERT, each._replace(name=f"revoked-{each.digest[:12]}") if is_taken else each)


def _credentials(state: Path, scratch: Path) -> list[_Credential] | None:
    """None if the database is missing or damaged. A copy is read, since opening a database changes its journal."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for file in state.glob(f"{DATABASE_FILE}*"):
            if file.name.removeprefix(DATABASE_FILE) in ("", "-wal", "-journal"):
                shutil.copy(file, folder)
        try:
            with closing(sqlite3.connect(Path(folder, DATABASE_FILE))) as connection:
                rows = connection.execute(f"SELECT {_COLUMNS} FROM credential")
                return [_Credential(*row) for row in rows]
        except sqlite3.Error:
            return None


def _asked_for_keys(state: Path) -> bool:
    """Whether the gateway required keys. As in the gateway, a file that cannot be read means that it did."""
    try:
        files = [state / name for name in (KEYS_FILE, REQUIRED_KEYS_FILE) if (state / name).exists()]
        return any(json.loads(file.read_bytes())["required"] for file in files)
    except (OSError, ValueError, LookupError, TypeError):
        return True
