"""One owner at a time for a state folder, and the folder in which its processes have their sockets."""

import contextlib
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from intent.errors import InputError

PLANNER_FOLDER = "planner"  # in the state folder: that of the planner's own engine
_LONGEST_SOCKET_FOLDER = 50  # a socket's whole path has about 100 bytes


class InUse(OSError):
    """A folder belongs to another process or user."""


@contextlib.contextmanager
def owning(state: Path, advice: str = "stop it, or choose another --state") -> Iterator[None]:
    """The kernel lets go of the lock however its holder ends, and no child inherits it."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(state / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise InputError(f"{state} cannot be the state folder: {error.strerror}; choose another with --state") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = os.pread(lock, 10, 0).strip()
            holder = f" (process {pid.decode()})" if pid.isdigit() else ""
            raise InUse(f"another `setpoint serve` uses {state}{holder}; {advice}") from None
        with contextlib.suppress(OSError):  # it is only for that message
            os.pwrite(lock, b"%10d\n" % os.getpid(), 0)
        yield
    finally:
        os.close(lock)


def socket_folder(state: Path) -> Path:
    """`run` in the state folder or, where that path is too long, a temporary folder to which `run` then leads.

    Whoever can enter it can command the processes, so it must be ours alone.
    """
    folder = link = state.resolve() / "run"
    if link.is_symlink():
        folder = link.readlink()
    elif len(os.fsencode(link)) > _LONGEST_SOCKET_FOLDER:
        base = tempfile.gettempdir()
        folder = Path(base if len(base) < 24 else "/tmp") / _temporary_name(state)
        link.symlink_to(folder)
    if folder not in (link, folder.with_name(_temporary_name(state))):  # the state is a copy of another
        link.unlink()
        return socket_folder(state)
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
        raise InUse(f"{folder} belongs to someone else; remove it")
    folder.chmod(0o700)
    return folder


def used_socket_folder(state: Path) -> Path | None:
    """If there is one. Nothing is made, and root may ask for another user's."""
    folder = link = state.resolve() / "run"
    if link.is_symlink() and (folder := link.readlink()).name != _temporary_name(state):
        return None
    try:
        ours = not folder.is_symlink() and folder.stat().st_uid in (os.geteuid(), state.stat().st_uid)
    except FileNotFoundError:
        return None
    return folder if ours else None


def remove_socket_folder(state: Path) -> None:
    """If it is empty."""
    with contextlib.suppress(OSError):
        if folder := used_socket_folder(state):
            folder.rmdir()
        (state / "run").unlink()


def _temporary_name(state: Path) -> str:
    return f"setpoint-{hashlib.sha256(os.fsencode(state.resolve())).hexdigest()[:16]}"
