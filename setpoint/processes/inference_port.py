"""The control plane's hold on the inference port, which keeps the port open between one gateway and the next."""

import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from engine.ipc import handover, ports
from setpoint.processes.factory import StartError
from setpoint.processes.running import find_running


class InferencePort:
    """`control` is the gateway's control socket."""

    def __init__(self, host: str, port: int, control: Path) -> None:
        self._host, self._port, self._control = host, port, control
        self._listener: socket.socket | None = None
        self._held, self._lock = ExitStack(), threading.Lock()

    def open(self) -> None:
        """Call it first, so that a serving gateway is not replaced by one that cannot listen. Raises StartError."""
        options: list[str] = []
        for gateway in find_running(self._control.parent).get(self._control.stem, []):
            with suppress(psutil.Error):
                options += gateway.cmdline()
        if f"--port={self._port}" not in options:
            self.listener()
        elif f"--host={self._host}" in options and (taken := handover.take(self._control.with_suffix(handover.SUFFIX))):
            self._hold(taken)
        else:  # the port is free only once that gateway has ended, so only the host can be checked
            _listen(self._host, 0).close()

    def listener(self) -> socket.socket:
        """For a gateway that is about to start. Raises StartError."""
        return self._listener or self._hold(_listen(self._host, self._port))

    def close(self) -> None:
        """The port then shuts with the gateway that has it."""
        with self._lock:
            self._held.close()
            self._listener = None

    def _hold(self, listener: socket.socket) -> socket.socket:
        with self._lock:
            self._listener = self._held.enter_context(listener)
            self._held.enter_context(handover.holding(self._control.parent))
        return listener


def _listen(host: str, port: int) -> socket.socket:
    try:
        return ports.listen(host, port)
    except ports.ListenError as error:
        raise StartError(str(error)) from None
