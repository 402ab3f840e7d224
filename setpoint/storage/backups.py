"""A state folder's databases and secrets as one ZIP file, and back."""

import lzma
import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from intent.errors import InputError
from setpoint.storage.atomic import atomic_write
from setpoint.storage.downtime import note_restored
from setpoint.storage.errors import StoreError, explained
from setpoint.storage.formats import format_of
from setpoint.storage.revocations import carry_over
from setpoint.storage.state import DATABASE_FILE, GATEWAY_KNOBS_FILE, LAST_REPORT_FILE, LEDGER_FILE, SECRET_FILES

MAX_BACKUP_BYTES = 8 * 2**30  # once unpacked
_JOURNALS = ("-wal", "-shm", "-journal")


class Contents(NamedTuple):
    intents: int
    plans: int
    files: list[str]


class Restored(NamedTuple):
    contents: Contents
    replaced: Path | None  # the folder that now holds what was there
    notes: list[str]


def create(database: Path, target: Path) -> Contents:
    """Backs up the folder that holds `database`, even while a server runs. `target` appears whole or not at all."""
    state = database.parent
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=target.parent) as scratch:
            folder = Path(scratch)
            _snapshot(database, folder / DATABASE_FILE)
            if (state / LEDGER_FILE).exists():
                _snapshot(state / LEDGER_FILE, folder / LEDGER_FILE)
            for name in SECRET_FILES:
                if (state / name).exists():
                    shutil.copy(state / name, folder / name)
            contents = _examine(folder, database)
            with atomic_write(target) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                for name in contents.files:
                    archive.write(folder / name, name)
    except StoreError:
        raise
    except (OSError, sqlite3.Error) as error:
        unwritten = isinstance(error, OSError) or error.sqlite_errorcode == sqlite3.SQLITE_FULL
        raise explained(target if unwritten else database, error) from error
    return contents


def restore(source: Path, state: Path) -> Restored:
    """The caller must hold the lock of `state`, and no process may be using the folder."""
    try:
        with tempfile.TemporaryDirectory(prefix=".restore-", dir=state) as scratch:
            folder = Path(scratch)
            _unpack(source, folder)
            try:
                contents = _examine(folder, source)
                note_restored(folder / DATABASE_FILE)
                notes = carry_over(state, folder / DATABASE_FILE)
            except sqlite3.Error as error:
                raise _no_backup(source, str(error)) from None
            replaced = _set_aside(state)
            for name in sorted(contents.files, key=lambda name: name == DATABASE_FILE):
                (folder / name).replace(state / name)
    except StoreError:
        raise
    except OSError as error:
        raise explained(state, error) from error
    return Restored(contents, replaced, notes)


def _snapshot(source: Path, target: Path) -> None:
    target.touch(0o600)
    with closing(sqlite3.connect(source, timeout=30)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")  # so that the one file is all of it


def _examine(folder: Path, origin: Path) -> Contents:
    """Raises sqlite3.Error for damage, so that it is found when the backup is made and not when it is needed."""
    files = sorted(path.name for path in folder.iterdir())
    with closing(sqlite3.connect(folder / DATABASE_FILE)) as connection:
        if (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            damage = sqlite3.DatabaseError(" ".join(verdict.split()))
            damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise damage
        if not format_of(connection, origin):
            raise InputError("its database is empty; check the path, since no server has stored anything", str(origin))
        counts = connection.execute('SELECT (SELECT count(*) FROM intent), (SELECT count(*) FROM "plan")').fetchone()
    return Contents(counts[0], counts[1], files)


def _unpack(source: Path, folder: Path) -> None:
    """Extracts only the file names that a backup has, so that the archive cannot write anywhere else."""
    try:
        archive = zipfile.ZipFile(source)
    except OSError as error:
        raise InputError(f"{error.strerror}; check the path", str(source)) from None
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise _no_backup(source, "it is not a whole ZIP file") from None
    with archive:
        members = _members(archive, source)
        if sum(each.file_size for each in members.values()) > MAX_BACKUP_BYTES:
            raise _no_backup(source, f"it unpacks to more than {MAX_BACKUP_BYTES // 2**30} GiB")
        for name, member in members.items():
            with atomic_write(folder / name) as file:
                file.writelines(_chunks(archive, member, source))


def _members(archive: zipfile.ZipFile, source: Path) -> dict[str, zipfile.ZipInfo]:
    """The backup's files, by name. They may lie in a folder, if the backup was unzipped and zipped again."""
    paths = [(PurePosixPath(each.filename), each) for each in archive.infolist()]
    folders = [path.parent for path, _ in paths if path.name == DATABASE_FILE]
    if not folders:
        raise _no_backup(source, f"it holds no {DATABASE_FILE}")
    if len(folders) > 1:
        raise _no_backup(source, f"it holds {len(folders)} files named {DATABASE_FILE}")
    beside = {path.name: each for path, each in paths if path.parent == folders[0]}
    for name in (f"{DATABASE_FILE}-wal", f"{DATABASE_FILE}-journal", f"{LEDGER_FILE}-wal"):
        if name in beside and beside[name].file_size:
            raise _no_backup(source, f"it is a copy of a state folder in use, whose latest changes are in {name}")
    return {name: each for name, each in beside.items() if name in (DATABASE_FILE, LEDGER_FILE, *SECRET_FILES)}


def _chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo, source: Path) -> Iterator[bytes]:
    """Reading is kept apart from writing, so that a damaged backup is never blamed on the state folder's disk."""
    try:
        with archive.open(member) as packed:
            while chunk := packed.read(2**20):
                yield chunk
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError) as error:
        raise _no_backup(source, str(error) or "it ends early") from None


def _set_aside(state: Path) -> Path | None:
    """Moves the old state into a new folder. That includes journals, which SQLite would otherwise replay."""
    names = [*(name + suffix for name in (DATABASE_FILE, LEDGER_FILE) for suffix in ("", *_JOURNALS)), *SECRET_FILES]
    names += [LAST_REPORT_FILE, GATEWAY_KNOBS_FILE]
    if not (present := [name for name in names if os.path.lexists(state / name)]):
        return None
    folder = Path(tempfile.mkdtemp(prefix=f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S}-", dir=state))
    for name in present:
        (state / name).replace(folder / name)
    return folder


def _no_backup(source: Path, cause: str) -> InputError:
    return InputError(f"this is not a usable backup ({cause}), so nothing was changed; try another", str(source))
