import asyncio
import contextlib
import socket
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
import pytest

from engine.gateway.model import ModelSetup
from engine.gateway.server import serving
from engine.gateway.service import Gateway
from engine.gateway.upstreams.external.server import Address
from engine.ipc import wire
from engine.reports import SECOND_COUNTS, WorkerInfo, WorkerReport
from tests.support.external import StandIn


class Rig:
    """A gateway on a real port, in front of servers w0, w1 and so on."""

    def __init__(self, gateway, http, folder):
        self.gateway, self.http, self.folder = gateway, http, folder
        self.workers = gateway.models.default.pool.workers
        self._counts = Counter()

    async def call(self, method, returns=object, worker=0, **params):
        return await asyncio.to_thread(wire.call, self.folder / f"w{worker}.sock", method, returns, 300, **params)

    async def info(self, worker=0):
        return await self.call("info", WorkerInfo, worker)

    async def report(self, worker=0):
        return await self.call("report", WorkerReport, worker)

    async def configure(self, expires_s=None, **classes):
        self.gateway.configure({"classes": {name: {} for name in classes}})
        for worker in range(len(self.workers)):
            await self.call("configure", worker=worker, knobs={"classes": classes}, expires_s=expires_s)

    async def post(self, traffic_class="default", headers=None, **fields):
        path = "/v1/chat/completions" if "messages" in fields else "/v1/completions"
        body = fields if "messages" in fields else {"prompt": "Hello there", **fields}
        return await self.http.post(path, json=body, headers=headers or {"X-Setpoint-Class": traffic_class})

    def begin(self, traffic_class="default", **fields):
        return asyncio.create_task(self.post(traffic_class, **fields))

    def totals(self):
        for second in self.gateway.report().seconds:
            self._counts.update({name: getattr(second, name) for name in SECOND_COUNTS})
            self._counts.update({name: sum(buckets.values()) for name, buckets in second.latencies.items()})
        return +self._counts


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def stand_in(stack):
    async def stand_in(*args, up=True, **options):
        server = StandIn(*args, **options)
        stack.push_async_callback(server.close)
        return await server.start() if up else server

    return stand_in


@pytest.fixture
def start(stack, monkeypatch):
    monkeypatch.setattr("engine.gateway.service.DRAIN_S", 0)
    monkeypatch.setattr("engine.gateway.upstreams.external.monitor.CHECK_S", 0.05)
    monkeypatch.setattr("engine.gateway.upstreams.external.monitor._SCRAPE_S", 0.05)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    async def start(*servers, key=None, suffix="", gateway=None, **address):
        gateway = gateway or Gateway([ModelSetup("org/huge-model")], "planner-key")
        gateway.models.default.pool.addresses = [
            (Address(f"w{i}", each.engine, each.url + suffix, str(folder / f"w{i}.sock"), **address), key)
            for i, each in enumerate(servers)
        ]
        listener = socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        await stack.enter_async_context(serving(gateway, listener, folder / "control.sock"))
        rig = Rig(gateway, await stack.enter_async_context(aiohttp.ClientSession(url)), folder)
        rig.url = url
        for number, server in enumerate(servers):
            await rig.info(number)
            getattr(server, "bodies", []).clear()  # of the probe
        return rig

    return start


@pytest.fixture
def brief_probe(monkeypatch):
    monkeypatch.setattr("engine.gateway.upstreams.external.probe.BUDGET_S", 300)
    monkeypatch.setattr("engine.gateway.upstreams.external.probe._PROMPT_WORDS", (4,))
    monkeypatch.setattr("engine.gateway.upstreams.external.probe._BATCHES", (1,))
    monkeypatch.setattr("engine.gateway.upstreams.external.monitor.FAILED_CHECKS", 100)  # the machine may be busy
