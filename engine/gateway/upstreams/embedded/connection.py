"""The gateway's connection to one worker."""

import asyncio
import logging
from pathlib import Path
from typing import Protocol

import msgspec

from engine.gateway import limits
from engine.gateway.upstreams.prefixes import PrefixIndex
from engine.gateway.upstreams.routing import QueuedWork, TokenizedPrompt, estimate_first_token_s
from engine.ipc import wire
from engine.knobs import BLOCK_TOKENS
from engine.messages import ALTERNATE, Abort, Command, Output, RepeatedPrompts, RoutingStats, Submit
from engine.reports import WorkerInfo

_RECONNECT_S = 0.1
_SILENCE_CHECKS = 20
FIRST_TOKEN_S, _FIRST_BYTE_S = 0.001, 1e-9  # guesses, until a prefill and a transfer have been timed
_SKIP_DECAY = 0.98
_TIMED_FROM_BYTES = 2**20  # a smaller transfer says more of latency than of speed
_MESSAGE = msgspec.msgpack.Decoder(list[Output] | WorkerInfo)
log = logging.getLogger(__name__)


class Listener(Protocol):
    def on_output(self, worker: "EmbeddedWorker", output: Output) -> None: ...

    def on_lost(self, worker: "EmbeddedWorker") -> None: ...


class EmbeddedWorker:
    """Sends commands, and hands each output to whoever submitted its request."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem.removeprefix("worker-").removesuffix(ALTERNATE)
        self.info: WorkerInfo | None = None  # None while it is not connected
        self.path = path
        self._writer: asyncio.StreamWriter | None = None
        self._listeners: dict[str, Listener] = {}
        self._prompts = RepeatedPrompts()
        self._silent_checks = 0
        self.prefixes = PrefixIndex()
        self.stats = RoutingStats(0, 0, FIRST_TOKEN_S)
        self.byte_s = _FIRST_BYTE_S  # of the KV that it sends
        self.queued = QueuedWork()

    @property
    def load(self) -> int:
        return len(self._listeners)

    def uncached(self, prompt: TokenizedPrompt) -> int:
        return prompt.tokens - self.prefixes.match(prompt.blocks)

    def first_token_s(self, prompt: TokenizedPrompt) -> float:
        return estimate_first_token_s(self.queued.by_class, prompt.waits_for, self.uncached(prompt), self.stats.token_s)

    def submit(self, command: Submit, listener: Listener, uncached: int = 0) -> None:
        self._listeners[command.id] = listener
        self.queued.add(command.id, command.traffic_class, uncached)
        self.send(self._prompts.leave_out(command))

    def fetch_skipped(self) -> None:
        """Lowers the estimated transfer time a little, so that a worker that was slow once is tried again."""
        self.byte_s *= _SKIP_DECAY

    def failed_to_send(self) -> None:
        self.byte_s = min(2 * self.byte_s, 1.0)

    def abort(self, request_id: str) -> None:
        """Nothing happens if the request has ended here."""
        self.queued.remove(request_id)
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
                reader, self._writer = await wire.connect(self.path)
                self._prompts = RepeatedPrompts()
                watching = asyncio.create_task(self._watch(self._writer))
                try:
                    await self._listen(reader)
                finally:
                    watching.cancel()
            except OSError as error:
                if self.info:
                    log.warning("worker %s was lost: %s", self.name, error)
            except Exception:
                log.exception("dropping the connection to worker %s", self.name)
            finally:
                self._disconnect()
            await asyncio.sleep(_RECONNECT_S)

    async def _watch(self, writer: asyncio.StreamWriter) -> None:
        """Ends the requests of a worker that hangs, also while no control plane is there to restart it.

        Checks are counted, not the clock, since the gateway itself may have been held up.
        """
        self._silent_checks = 0
        while self._silent_checks < _SILENCE_CHECKS:
            await asyncio.sleep(limits.WORKER_SILENT_S / _SILENCE_CHECKS)
            self._silent_checks = self._silent_checks + 1 if self._listeners else 0
        log.warning("worker %s has been silent for %s s", self.name, limits.WORKER_SILENT_S)
        writer.transport.abort()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        self.info = msgspec.msgpack.decode(await wire.read_frame(reader), type=WorkerInfo)
        log.info("worker %s is connected, with role %s", self.name, self.info.role)
        token_bytes = self.info.profiles[0].kv_bytes_per_token if self.info.profiles else 0
        self.stats = RoutingStats(self.info.device_blocks, token_bytes * BLOCK_TOKENS, self.stats.token_s)
        listeners = self._listeners
        while True:
            message = _MESSAGE.decode(await wire.read_frame(reader))
            self._silent_checks = 0
            if isinstance(message, WorkerInfo):  # what it has begun, it finishes in its former role
                log.info("worker %s now has role %s", self.name, message.role)
                self.info = message
                continue
            for output in message:
                self._learn(output)
                listener = listeners.pop(output.id, None) if output.finish else listeners.get(output.id)
                if listener:
                    listener.on_output(self, output)

    def _learn(self, output: Output) -> None:
        if output.finish:
            self.queued.remove(output.id)
        if output.busy_s:
            return
        self.queued.end_prefill(output.id)
        self.stats = output.routing_stats or self.stats
        if output.transfer_s and output.transfer_bytes >= _TIMED_FROM_BYTES:
            self.byte_s = (self.byte_s + output.transfer_s / output.transfer_bytes) / 2

    def _disconnect(self) -> None:
        if self._writer:
            self._writer.transport.abort()
        self.info = self._writer = None
        self.prefixes, self.queued = PrefixIndex(), QueuedWork()
        while self._listeners:
            self._listeners.popitem()[1].on_lost(self)
