"""Why the state could not be read or written, in an operator's words."""

import errno
import sqlite3
from pathlib import Path


class StoreError(OSError):
    """The state could not be read or written. A failed write changed nothing."""


class NotFoundError(LookupError):
    """What a request names does not exist."""


def explained(path: Path, error: BaseException) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0)
    if code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return StoreError(f"{path} is damaged ({error}); bring back a backup with `setpoint restore`")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE) or getattr(error, "errno", 0) in _NO_ROOM:
        return StoreError(f"the disk of {path} is full, so nothing was changed; free some space and try again")
    cause = getattr(error, "strerror", None) or error
    return StoreError(f"{path} cannot be used ({cause}), so nothing was changed; check its disk for room and faults")


_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
