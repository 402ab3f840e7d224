"""Entering and making Linux namespaces. Each call moves the calling thread only."""

import ctypes
import os
from pathlib import Path

from enforcers.link.errors import LinkError

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000


def _libc(function: str, *arguments: int) -> None:
    # os.setns and os.unshare need Python 3.12.
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def unshare(flags: int) -> None:
    _libc("unshare", flags)


def path_of(netns: str) -> Path:
    return Path(netns) if "/" in netns else Path("/run/netns", netns)


def enter(netns: str) -> None:
    """Join a network namespace, given by its `ip netns` name or by a path."""
    path = path_of(netns)
    try:
        if path.samefile("/proc/thread-self/ns/net"):
            return
        with path.open("rb") as namespace:
            _libc("setns", namespace.fileno(), CLONE_NEWNET)
    except FileNotFoundError:
        raise LinkError(f"there is no network namespace {netns}; `ip netns list` shows the names") from None
    except PermissionError:
        raise LinkError(
            f"entering the network namespace {netns} needs CAP_SYS_ADMIN; grant it or run as root"
        ) from None
    except OSError as error:
        raise LinkError(f"{netns} is not a network namespace ({error.strerror}); give its name or its path") from None
