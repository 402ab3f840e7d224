"""An open database: transactions, retention, and what happens while the disk is full.

A change that an operator asks for is written in a `session`, and is refused if it cannot be. A record of what has
happened goes through `keep`, and waits in memory until it can be written, so a full disk never stops the control loop.
"""

import logging
import sqlite3
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy.exc import DBAPIError
from sqlmodel import Session, create_engine

from setpoint.storage import backups
from setpoint.storage.errors import StoreError, explained
from setpoint.storage.formats import FORMAT, format_of, upgrade
from setpoint.storage.tables import KEPT, RecordRow

MAX_UNWRITTEN = 5000  # rows of each table; past it, the oldest are dropped
ROOM_BYTES = 256 * 2**10  # free space without which no change is begun
_IDLE_JOURNAL_BYTES = 8 * 2**20
_CACHE_KIB = 128  # of each connection. The kernel caches the file too, and a larger one would fill for hours

Row = TypeVar("Row", bound=RecordRow)
log = logging.getLogger(__name__)


class Database:
    """May be used from any thread. Raises StoreError if the file is damaged or from a newer release."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fault: str | None = None  # why records are waiting
        self.writes = 0  # of records, so that whoever waits for one need not ask the database
        self._unwritten: defaultdict[type, dict[object, RecordRow]] = defaultdict(dict)
        self._lock = threading.RLock()
        self._engine = create_engine(f"sqlite:///{path.name}", creator=self._connect)
        with self._explaining():
            if not path.exists():
                path.touch(0o600)  # SQLite gives its other files the same mode
            with closing(sqlite3.connect(path, timeout=30)) as connection:
                found = format_of(connection, path)
            if 0 < found < FORMAT:
                backups.create(path, path.with_name(f"before-format-{FORMAT}.zip"))
            if found < FORMAT:
                upgrade(self._engine)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """One transaction."""
        with self._explaining(), Session(self._engine, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def recording(self) -> Iterator[Session]:
        """One transaction, for a writer that keeps in memory what cannot be written. A failure is noted as a fault."""
        with self._lock, self._noting_faults(), self.session() as session:
            yield session

    def keep(self, *rows: RecordRow) -> None:
        """Write the rows together: now, or else at the first `catch_up` that finds room."""
        with self._lock:
            for row in rows:
                waiting = self._unwritten[type(row)]
                waiting[getattr(row, "id", None) or object()] = row
                if len(waiting) > MAX_UNWRITTEN:
                    del waiting[next(iter(waiting))]
            if not self.fault:
                with suppress(StoreError):
                    self._write()

    def unwritten(self, table: type[Row]) -> list[Row]:
        """The rows that wait for disk space. Call it before reading the table, or a row may be missed."""
        return [row for row in tuple(self._unwritten.get(table, {}).values()) if isinstance(row, table)]

    def catch_up(self) -> None:
        if self.fault:
            with suppress(StoreError):
                self.require_room()

    def require_room(self) -> None:
        """Call it before a change. Raises StoreError unless the disk has room for the change and every waiting row."""
        with self._lock:
            with self._noting_faults(), tempfile.TemporaryFile(dir=self.path.parent) as trial:
                trial.write(bytes(ROOM_BYTES))
            self._write()

    def close(self) -> None:
        self.catch_up()
        self._engine.dispose()

    def _write(self) -> None:
        with self.recording() as session:
            for rows in self._unwritten.values():
                for row in rows.values():
                    session.merge(row)
            session.flush()
            for table in KEPT.keys() & self._unwritten.keys():
                name, kept = table.__tablename__, KEPT[table]
                session.connection().exec_driver_sql(
                    f'DELETE FROM "{name}" WHERE rowid <= (SELECT max(rowid) FROM "{name}") - {kept}'
                )
        self._unwritten.clear()
        self.writes += 1
        if self.fault:
            self.fault = None
            log.info("%s can be written again", self.path)

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            with self._explaining():
                yield
        except StoreError as error:
            if not self.fault:
                log.error("%s", error)
            self.fault = str(error)
            raise

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except DBAPIError as error:
            raise explained(self.path, error.orig or error) from error
        except (sqlite3.Error, OSError) as error:
            raise explained(self.path, error) from error

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, check_same_thread=False, timeout=30)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")  # an acknowledged intent survives a power cut
        connection.execute(f"PRAGMA journal_size_limit = {_IDLE_JOURNAL_BYTES}")
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        return connection
