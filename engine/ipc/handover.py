"""How the inference port's socket outlives a gateway, so that connections wait for the next one.

The control plane holds the socket, and each gateway inherits it. A control plane that starts beside a running gateway
takes the socket from that gateway.
"""

import asyncio
import contextlib
import fcntl
import os
import socket
from collections.abc import Iterator
from pathlib import Path

FD_VARIABLE = "SETPOINT_LISTEN_FD"
SUFFIX = ".port"  # of the Unix socket, beside the control socket, at which a gateway offers its listener
_ANSWER_S = 2.0


def inherited() -> socket.socket | None:
    descriptor = os.environ.pop(FD_VARIABLE, None)
    return socket.socket(fileno=int(descriptor)) if descriptor else None


@contextlib.contextmanager
def offering(path: Path, listener: socket.socket) -> Iterator[None]:
    """Sends the listener to whoever connects to `path`. Enter it inside the event loop."""

    def send() -> None:
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            socket.send_fds(connection, [b"."], [listener.fileno()])

    loop = asyncio.get_running_loop()
    path.unlink(missing_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as server:
        server.setblocking(False)
        loop.add_reader(server.fileno(), send)
        try:
            yield
        finally:
            loop.remove_reader(server.fileno())
            path.unlink(missing_ok=True)


def take(path: Path) -> socket.socket | None:
    """None if nothing is offered there, as by a gateway that hangs."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_S)
        connection.connect(str(path))
        for descriptor in socket.recv_fds(connection, 1, 1)[1]:
            os.set_inheritable(descriptor, False)
            return socket.socket(fileno=descriptor)
    return None


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Tells the gateway of this socket folder that another will follow it. The lock ends when its process does."""
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def is_held(folder: Path) -> bool:
    try:
        with _opened(folder) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
