"""The requests socket in this process, where its limits can be lowered. The test takes the engine's steps."""

import asyncio
import socket
from types import SimpleNamespace

import msgspec
import pytest

from engine.ipc import wire
from engine.messages import Output
from engine.reports import WorkerInfo
from engine.worker.connector import KvConnector
from engine.worker.requests import RequestServer
from tests.support.waiting import until
from tests.support.workers import new_engine, submit


class Rig:
    """An engine behind `RequestServer`, and a gateway's end of one connection to it."""

    def __init__(self, engine, requests, gateway):
        self.engine, self.requests, self.gateway = engine, requests, gateway

    def send(self, *commands):
        self.gateway.sendall(b"".join(map(wire.frame, commands)))

    async def step(self):
        self.requests.emit(self.engine.step(), [])
        await asyncio.sleep(0)


@pytest.fixture
async def rig(tiny):
    engine = new_engine(tiny)
    thread = SimpleNamespace(engine=engine, submit=lambda _, __, add: add(), deliver=engine.deliver, abort=engine.abort)
    info = WorkerInfo("tiny", "both", "cpu", "none", 1024, 64, None, [])
    requests = RequestServer(thread, info, KvConnector(thread, thread.engine, info, b""), grammars=None)
    gateway, worker = socket.socketpair()
    worker.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    conversing = asyncio.create_task(requests.serve_connection(*await asyncio.open_unix_connection(sock=worker)))
    with gateway:
        yield Rig(engine, requests, gateway)
        gateway.shutdown(socket.SHUT_RDWR)
    await conversing


async def test_a_request_past_the_limit_ends_in_an_error_until_another_has_finished(rig, monkeypatch):
    async def endings():
        outputs = msgspec.msgpack.decode(await wire.read_frame(reader), type=list[Output])
        return {output.id: (output.finish, output.error) for output in outputs}

    monkeypatch.setattr("engine.worker.requests.MAX_REQUESTS", 2)
    reader, writer = await asyncio.open_unix_connection(sock=rig.gateway.dup())
    await wire.read_frame(reader)  # the worker's info
    rig.send(*[submit(name, [1], 1) for name in "abc"])
    await until(lambda: rig.engine.has_work)
    await rig.step()
    assert await endings() == {"c": ("error", "the worker holds 2 requests")}
    assert await endings() == {"a": ("length", None), "b": ("length", None)}
    rig.send(submit("c", [1], 1))
    await until(lambda: rig.engine.has_work)
    await rig.step()
    assert await endings() == {"c": ("length", None)}
    writer.close()


async def test_a_gateway_that_leaves_too_many_outputs_unread_has_its_requests_aborted(rig, monkeypatch):
    monkeypatch.setattr("engine.worker.requests.MAX_UNREAD_BYTES", 1000)
    rig.send(*[submit(name, [1], 400, logprobs=20) for name in "ab"])
    await until(lambda: len(rig.requests) == 2)
    for _ in range(100):  # too few to finish them; their outputs are several times what the socket holds
        if rig.engine.has_work:
            await rig.step()
    assert (len(rig.requests), rig.engine.has_work) == (0, False)
