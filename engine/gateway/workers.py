"""The gateway's connection to one worker."""

import asyncio
import logging
from pathlib import Path
from typing import Protocol

import msgspec

from engine import wire
from engine.gateway import limits
from engine.messages import Abort, Command, Output, Submit
from engine.reports import WorkerInfo

_RECONNECT_S = 0.1
_OUTPUTS = msgspec.msgpack.Decoder(list[Output])
log = logging.getLogger(__name__)


class Listener(Protocol):
    def on_output(self, worker: "Worker", output: Output) -> None: ...

    def on_lost(self, worker: "Worker") -> None: ...


class Worker:
    """Sends commands, and hands each output to whoever submitted its request."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self.info: WorkerInfo | None = None  # None while it is not connected
        self._path = path
        self._writer: asyncio.StreamWriter | None = None
        self._listeners: dict[str, Listener] = {}

    @property
    def load(self) -> int:
        return len(self._listeners)

    def submit(self, command: Submit, listener: Listener) -> None:
        self._listeners[command.id] = listener
        self.send(command)

    def abort(self, request_id: str) -> None:
        """Nothing happens if the request has ended here."""
        if self._listeners.pop(request_id, None):
            self.send(Abort(request_id))

    def send(self, command: Command) -> None:
        """A broken connection shows on the reading side, which tells every listener."""
        if self._writer and not self._writer.is_closing():
            self._writer.write(wire.frame(command))
            if self._writer.transport.get_write_buffer_size() > limits.WORKER_BACKLOG_BYTES:
                self._writer.transport.abort()

    async def keep_connected(self) -> None:
        while True:
            try:
                reader, self._writer = await asyncio.open_unix_connection(self._path)
                await self._listen(reader)
            except OSError as error:
                if self.info:
                    log.warning("worker %s was lost: %s", self.name, error)
            except Exception:
                log.exception("dropping the connection to worker %s", self.name)
            finally:
                self._disconnect()
            await asyncio.sleep(_RECONNECT_S)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        self.info = msgspec.msgpack.decode(await wire.read_frame(reader), type=WorkerInfo)
        log.info("worker %s is connected, with role %s", self.name, self.info.role)
        listeners = self._listeners
        while True:
            for output in _OUTPUTS.decode(await wire.read_frame(reader)):
                listener = listeners.pop(output.id, None) if output.finish else listeners.get(output.id)
                if listener:
                    listener.on_output(self, output)

    def _disconnect(self) -> None:
        if self._writer:
            self._writer.transport.abort()
        self.info = self._writer = None
        while self._listeners:
            self._listeners.popitem()[1].on_lost(self)
