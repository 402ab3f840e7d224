"""What it takes to listen on a port: a socket, and enough open files."""

import contextlib
import resource
import socket

_SPARE = 4  # connections that are being refused take descriptors too, as do the process's own files


class ListenError(Exception):
    pass


def family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=family(host))
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (while")[0].rpartition("] ")[2]
        raise ListenError(f"can't listen on {host}:{port}: {cause}; choose another inference port or host") from None


def allow_connections(count: int) -> int:
    """Raises the limit on open files as far as allowed. Returns how many connections fit in half of that limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return count
    with contextlib.suppress(ValueError, OSError):
        allowed = _SPARE * count if hard == resource.RLIM_INFINITY else min(_SPARE * count, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    return min(count, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
