"""The requests socket: commands go to the engine, and outputs back to the connection that asked."""

import asyncio
import logging
import time
from collections import defaultdict
from functools import partial

import msgspec

from engine.ipc import wire
from engine.messages import Abort, Command, Output, Recompute, RepeatedPrompts, Submit
from engine.process.fair_threads import FairThreads
from engine.process.work_queue import Submitter
from engine.reports import WorkerInfo
from engine.sampling.grammar import Grammar, GrammarCompiler
from engine.scheduler.scheduler import Refused
from engine.tiers.export import Prefilled
from engine.worker.connector import KvConnector
from engine.worker.thread import EngineThread

MAX_REQUESTS = 16384  # twice the sequences that a gateway lets in
MAX_UNREAD_BYTES = 64 * 2**20
_COMMANDS = msgspec.msgpack.Decoder(Command)
log = logging.getLogger(__name__)


class RequestServer:
    """Runs on the sockets' thread. Only `emit` is called from the engine's thread."""

    def __init__(
        self, thread: EngineThread, info: WorkerInfo, connector: KvConnector | None, grammars: GrammarCompiler | None
    ) -> None:
        """An encoder has neither a `connector` nor `grammars`."""
        self._thread = thread
        self._info, self._first_role = info, info.role
        self._writers: set[asyncio.StreamWriter] = set()
        self._connector = connector
        self._grammars, self._compilers = grammars, FairThreads("grammar")
        self._loop = asyncio.get_running_loop()
        self._owners: dict[str, asyncio.StreamWriter] = {}
        self._compiling: dict[str, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return len(self._owners)

    def send_heartbeats(self) -> None:
        """Send an empty frame to each connection with open requests, so that it can tell a long queue from a hang."""
        for writer in set(self._owners.values()):
            _write(writer, [])

    def announce_role(self) -> None:
        """Tell the gateway if the knobs have given this worker another role."""
        role = self._thread.engine.knobs.role or self._first_role
        if role != self._info.role:
            self._info.role = role
            for writer in self._writers:
                writer.write(wire.frame(self._info))

    async def serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(wire.frame(self._info))
        self._writers.add(writer)
        prompts = RepeatedPrompts()
        try:
            while True:
                match _COMMANDS.decode(await wire.read_frame(reader)):
                    case Submit() as request:
                        self._submit(prompts.restore(request), writer)
                    case Abort(request_id) if self._owners.get(request_id) is writer:
                        self._abort(request_id)
                    case Recompute(request_id) if self._connector and self._owners.get(request_id) is writer:
                        self._connector.inbox.settle(request_id, None)
        except ConnectionError:
            pass
        except msgspec.DecodeError as error:
            log.warning("dropped a connection that sent no valid command: %s", error)
        finally:
            self._writers.remove(writer)
            for request_id in [request_id for request_id, owner in self._owners.items() if owner is writer]:
                self._abort(request_id)
            writer.transport.abort()

    def emit(self, outputs: list[Output], prefilled: list[Prefilled]) -> None:
        self._loop.call_soon_threadsafe(self._on_step, outputs, prefilled)

    def _on_step(self, outputs: list[Output], prefilled: list[Prefilled]) -> None:
        self._send_outputs(outputs)
        for each in prefilled:
            if self._connector and each.request.id in self._owners:
                self._connector.send(each, self._send_outputs)

    def _submit(self, request: Submit, writer: asyncio.StreamWriter) -> None:
        if request.id in self._owners:
            _write(writer, [Output(request.id, finish="refused", error="a request with this id is being served")])
            return
        if len(self._owners) >= MAX_REQUESTS:
            _write(writer, [Output(request.id, finish="error", error=f"the worker holds {MAX_REQUESTS} requests")])
            return
        self._owners[request.id] = writer
        grammar = request.sampling.grammar
        if self._grammars and grammar is not None and not request.send_to:
            self._compiling[request.id] = asyncio.create_task(self._compile(request, grammar, self._grammars))
        else:
            self._start(request, None, time.monotonic())

    async def _compile(self, request: Submit, grammar: str, compiler: GrammarCompiler) -> None:
        """A large grammar takes a second, which neither the steps nor the sockets should wait for."""
        received_at = time.monotonic()
        compile_it = partial(compiler.compile, grammar)
        try:
            self._start(
                request, await self._compilers.run(self._client(request), len(grammar), compile_it), received_at
            )
        except Exception as error:
            self._send_outputs([Output(request.id, finish="refused", error=str(error))])
        del self._compiling[request.id]

    def _start(self, request: Submit, grammar: Grammar | None, received_at: float) -> None:
        def add() -> None:
            request.waited_s += time.monotonic() - received_at
            try:
                self._thread.engine.add(request, grammar)
            except Refused as error:
                self.emit([Output(request.id, finish="refused", error=str(error))], [])

        self._thread.submit(self._client(request), request.id, add)
        if self._connector and request.awaits_kv:
            self._connector.inbox.expect(request.id)

    def _client(self, request: Submit) -> Submitter:
        name = request.traffic_class
        return Submitter(self._thread.engine.knobs.of(name).priority, name, request.fairness_id or request.parent)

    def _abort(self, request_id: str) -> None:
        del self._owners[request_id]
        if task := self._compiling.pop(request_id, None):
            task.cancel()
        if self._connector:
            self._connector.abort(request_id)
            self._connector.inbox.drop(request_id)
        self._thread.abort(request_id)

    def _send_outputs(self, outputs: list[Output]) -> None:
        frames: defaultdict[asyncio.StreamWriter, list[Output]] = defaultdict(list)
        for output in outputs:
            if writer := self._owners.get(output.id):
                if self._connector and output.cached_tokens is not None:
                    output.routing_stats = self._connector.routing_stats()
                frames[writer].append(output)
                if output.finish:
                    del self._owners[output.id]
                if self._connector and output.finish:
                    self._connector.abort(output.id)
                if self._connector and output.finish == "refused":
                    self._connector.inbox.drop(output.id)
        for writer, frame in frames.items():
            _write(writer, frame)


def _write(writer: asyncio.StreamWriter, outputs: list[Output]) -> None:
    """It never waits: a reader that falls too far behind loses its connection."""
    if writer.transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
        log.warning("dropped a connection that does not read its outputs")
        writer.transport.abort()
    elif not writer.is_closing():
        writer.write(wire.frame(outputs))
