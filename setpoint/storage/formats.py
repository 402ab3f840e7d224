"""Which format a database has, and the way from an older one to this release's."""

import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING

from setpoint.storage.errors import StoreError

if TYPE_CHECKING:
    from sqlalchemy import Engine

FORMAT = 3  # the last revision in migrations/versions
MIGRATIONS = Path(__file__).with_name("migrations")


def format_of(connection: sqlite3.Connection, path: Path) -> int:
    """0 for an empty database. Raises StoreError for one that this release must not touch."""
    revisions = [connection.execute("PRAGMA user_version").fetchone()[0]]
    if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
        revisions += [revision for (revision,) in connection.execute("SELECT version_num FROM alembic_version")]
    known = [str(number) for number in range(FORMAT + 1)]
    for revision in map(str, revisions):
        if revision not in known:
            raise StoreError(
                f"{path} was written by a newer Setpoint (format {revision[:40]}, and this one reads up to {FORMAT});"
                " upgrade, or restore a backup from before the upgrade"
            )
    return max(map(int, revisions))


def upgrade(engine: "Engine") -> None:
    """Every migration that is due, in one transaction."""
    from alembic import command  # slow to import, and most starts have nothing to migrate
    from alembic.config import Config

    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # by itself, sqlite3 begins none before a change of schema
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
        connection.exec_driver_sql(f"PRAGMA user_version = {FORMAT}")
