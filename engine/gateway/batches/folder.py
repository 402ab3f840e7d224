"""The folder of files and jobs: their records in SQLite, and each content in a file beside it. Every call blocks.

No prompt or answer enters the database, so deleting a file leaves no trace of them in its pages or its journal.
"""

import os
import shutil
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from engine.gateway.batches.records import BatchJob, StoredFile

StoredRecord = StoredFile | BatchJob
_FORMAT = 1
_CONTENTS = "contents"


class BatchFolder:
    """One process at a time has it open. Raises OSError or sqlite3.Error."""

    def __init__(self, path: Path) -> None:
        self._contents = path / _CONTENTS
        path.mkdir(mode=0o700, exist_ok=True)
        self._contents.mkdir(mode=0o700, exist_ok=True)
        self._lock = FileLock(path / "lock", mode=0o600)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise OSError("another gateway still has them") from None
        try:
            self._database = _connect(path / "records.db")
        except BaseException:
            self._lock.release()
            raise

    def close(self) -> None:
        self._database.close()
        self._lock.release()

    def records(self) -> list[StoredRecord]:
        """In the order in which they were first saved."""
        decode = msgspec.msgpack.Decoder(StoredRecord).decode
        return [decode(data) for (data,) in self._database.execute("SELECT data FROM record ORDER BY number")]

    def commit(self, saved: Sequence[StoredRecord], deleted: Sequence[StoredRecord]) -> None:
        """All or nothing. The names of the contents that they refer to reach the disk first."""
        descriptor = os.open(self._contents, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        with self._database:
            self._database.executemany(
                "INSERT INTO record (id, data) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET data = excluded.data",
                [(record.id, msgspec.msgpack.encode(record)) for record in saved],
            )
            self._database.executemany("DELETE FROM record WHERE id = ?", [(record.id,) for record in deleted])

    def names(self) -> list[str]:
        return os.listdir(self._contents)

    def path(self, name: str) -> Path:
        return self._contents / name

    def write(self, name: str, offset: int, data: bytes, sync: bool) -> None:
        """Whatever followed `offset` is dropped."""
        with open(self.path(name), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.truncate(offset)
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def read(self, name: str, offset: int, size_bytes: int) -> bytes:
        with self.path(name).open("rb") as file:
            file.seek(offset)
            return file.read(size_bytes)

    def read_lines(self, name: str, offset: int, size_bytes: int) -> list[bytes]:
        """Whole lines, of about `size_bytes` in all."""
        with self.path(name).open("rb") as file:
            file.seek(offset)
            return file.readlines(size_bytes)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._contents).free


def _connect(path: Path) -> sqlite3.Connection:
    path.touch(0o600)
    database = sqlite3.connect(path)
    try:
        database.execute("PRAGMA secure_delete = ON")
        database.execute("PRAGMA synchronous = EXTRA")
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if found > _FORMAT:
            raise OSError("a later release of Setpoint has written them")
        if not found:
            database.execute("CREATE TABLE IF NOT EXISTS record (number INTEGER PRIMARY KEY, id UNIQUE, data BLOB)")
            database.execute(f"PRAGMA user_version = {_FORMAT}")
    except BaseException:
        database.close()
        raise
    return database
