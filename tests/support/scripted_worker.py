"""A stand-in for a worker process, on a real Unix socket. A test says what it answers."""

import asyncio
import contextlib

import msgspec

from engine.ipc import wire
from engine.messages import Abort, Command, Logprob, Output, RepeatedPrompts, Submit
from engine.reports import WorkerInfo
from tests.support.waiting import until


class ScriptedWorker:
    """With `answer` set to token ids, it sends them for each request, one a frame. Otherwise the test calls `send`."""

    def __init__(self, path, role="both", context_tokens=2048):
        address = ("127.0.0.1", 7001) if role != "prefill" else None  # only ever passed along
        self.info = WorkerInfo("scripted", role, "cpu", "none", context_tokens, 128, address, [])
        self.path = path
        self.answer = None
        self.cached_tokens = 0
        self.commands = []
        self._writer = None

    async def start(self):
        self._server = await asyncio.start_unix_server(self._serve, self.path)

    def stop(self):
        self._server.close()
        if self._writer:
            self._writer.close()

    def stop_reading(self):
        self._writer.transport.pause_reading()

    def send(self, *outputs):
        self._writer.write(wire.frame(list(outputs)))

    def announce(self, role):
        self.info.role = role
        self._writer.write(wire.frame(self.info))

    @property
    def submits(self):
        return [command for command in self.commands if isinstance(command, Submit)]

    @property
    def aborted(self):
        return [command.id for command in self.commands if isinstance(command, Abort)]

    async def submitted(self, number=1):
        """The number-th request, once it has come."""
        await until(lambda: len(self.submits) >= number)
        return self.submits[number - 1]

    async def _serve(self, reader, writer):
        self._writer, prompts = writer, RepeatedPrompts()
        writer.write(wire.frame(self.info))
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while True:
                command = msgspec.msgpack.decode(await wire.read_frame(reader), type=Command)
                command = prompts.restore(command) if isinstance(command, Submit) else command
                self.commands.append(command)
                if isinstance(command, Submit) and self.answer is not None:
                    self.play(command)

    def play(self, submit):
        sampling = submit.sampling
        for count, token in enumerate(self.answer, 1):
            finish = "stop" if token in sampling.stop_tokens else "length" if count == sampling.max_tokens else None
            output = Output(submit.id, [token], finish=finish, cached_tokens=self.cached_tokens if count == 1 else None)
            if sampling.logprobs is not None:
                output.logprobs = [Logprob(-count / 4, [(token, -count / 4), (100, -9.0)][: sampling.logprobs])]
            self.send(output)
            if finish:
                return
