"""Marks downtime as planned in the stored record, while no server has the database open."""

import sqlite3
from contextlib import closing
from pathlib import Path


def note_down(database: Path, at: float) -> None:
    """Ends any ongoing outage at `at`. The time after that counts as a planned stop."""
    _fill(database, "$.down_at", at)


def note_restored(database: Path) -> None:
    """The time since the backup is no outage: the record does not know what was served in it."""
    _fill(database, "$.contact.ended", "restored")


def _fill(database: Path, field: str, value: object) -> None:
    with closing(sqlite3.connect(database)) as connection, connection:
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'bookmark'").fetchone():
            update = (
                "UPDATE bookmark SET body = json_replace(body, :field, :value) WHERE json_extract(body, :field) IS NULL"
            )
            connection.execute(update, {"field": field, "value": value})
