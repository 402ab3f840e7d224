"""The folder in which the processes of a state folder have their sockets."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

PLANNER_FOLDER = "planner"  # in the state folder: the state folder of the planner's own engine
_LONGEST_SOCKET_FOLDER = 50  # a socket's whole path has about 100 bytes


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
        raise PermissionError(f"{folder} belongs to someone else; remove it")
    folder.chmod(0o700)
    return folder


def used_socket_folder(state: Path) -> Path | None:
    """The socket folder, if it exists. Nothing is created, and root may look at another user's."""
    folder = link = state.resolve() / "run"
    if link.is_symlink() and (folder := link.readlink()).name != _temporary_name(state):
        return None
    try:
        ours = not folder.is_symlink() and folder.stat().st_uid in (os.geteuid(), state.stat().st_uid)
    except FileNotFoundError:
        return None
    return folder if ours else None


def remove_socket_folder(state: Path) -> None:
    """Remove the socket folder if it is empty."""
    with contextlib.suppress(OSError):
        if folder := used_socket_folder(state):
            folder.rmdir()
        (state / "run").unlink()


def _temporary_name(state: Path) -> str:
    return f"setpoint-{hashlib.sha256(os.fsencode(state.resolve())).hexdigest()[:16]}"
