"""Bounds the control port's connections, which cost a descriptor each before any token has been shown."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from engine.ipc.ports import allow_connections
from setpoint.api import limits


def bounded() -> type[asyncio.Protocol]:
    """The protocol class for one server. At the limit, it closes the connection that has been idle longest."""
    most = allow_connections(limits.CONNECTIONS)
    idle: dict[H11Protocol, asyncio.TimerHandle] = {}  # oldest first

    class Connection(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._note_idleness()
            if len(self.connections) > most:
                oldest = next(iter(idle))
                self.connections.discard(oldest)
                idle.pop(oldest).cancel()
                oldest.transport.abort()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            self._note_idleness()

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._note_idleness()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._note_idleness()

        def _note_idleness(self) -> None:
            """Starts or stops the idle timer. Receiving only part of a request's headers does not reset it."""
            is_busy = self.cycle is not None and not self.cycle.response_complete
            if is_busy or self not in self.connections:
                if timer := idle.pop(self, None):
                    timer.cancel()
            elif self not in idle:
                idle[self] = self.loop.call_later(limits.IDLE_S, self.transport.close)

    return Connection
