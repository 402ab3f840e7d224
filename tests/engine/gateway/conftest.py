import asyncio
import contextlib
import functools
import hashlib
import json
import socket
import tempfile
from pathlib import Path

import aiohttp
import openai
import pytest
from llguidance import LLMatcher, LLTokenizer

from engine.checkpoint import load_tokenizer
from engine.gateway.dialects.response_store import ResponseStore
from engine.gateway.inputs.processor import InputProcessor
from engine.gateway.measure.access_log import AccessLog
from engine.gateway.model import ModelSetup
from engine.gateway.server import serving
from engine.gateway.service import Gateway
from engine.gateway.upstreams.embedded.connection import EmbeddedWorker
from engine.ipc import wire
from engine.reports import SECOND_COUNTS, GatewayReport
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import until


@pytest.fixture(scope="session")
def tokenizer(smollm):
    return load_tokenizer(smollm)


@pytest.fixture(scope="session")
def processor(smollm):
    return InputProcessor.load(smollm)


@pytest.fixture
def sockets():
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket's name
        yield Path(folder)


@functools.cache
def grammar_tokenizer(tokenizer):
    return LLTokenizer(tokenizer.to_str(), eos_token=2)


class Rig:
    """A gateway on a real port, its stand-in workers, and clients."""

    def __init__(self, gateway, workers, url, control, http, tokenizer):
        self.gateway, self.workers, self.url, self.control, self.http = gateway, workers, url, control, http
        self.worker = workers[0] if workers else None
        self.tokenizer = tokenizer
        self.openai = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        self.seconds = []

    def ids(self, text):
        return self.tokenizer.encode(text).ids

    def says(self, text):
        self.worker.answer = self.ids(text + "<|im_end|>")

    def allows(self, text):
        """Whether the grammar of the worker's latest request lets a model write the text and then end."""
        matcher = LLMatcher(grammar_tokenizer(self.tokenizer), self.worker.submits[-1].sampling.grammar, log_level=0)
        assert not matcher.is_error(), matcher.get_error()
        return all(
            matcher.compute_logit_bias()[token] and matcher.consume_token(token)
            for token in self.ids(text + "<|im_end|>")
        )

    async def message(self, stream, **fields):
        """The only choice, as the official client puts it together. `fields` may be any peer's."""
        if not stream:
            return (await self.chat(extra_body=fields)).choices[0]
        messages = [{"role": "user", "content": "Hi"}]
        async with self.openai.chat.completions.stream(model="m", messages=messages, extra_body=fields) as events:
            return (await events.get_final_completion()).choices[0]

    def prompt(self):
        return self.tokenizer.decode(self.worker.submits[-1].prompt, skip_special_tokens=False)

    async def post(self, traffic_class=None, tenant=None, **fields):
        named = {"X-Setpoint-Class": traffic_class, "X-Setpoint-Tenant": tenant}
        headers = {header: name for header, name in named.items() if name}
        return await self.http.post("/v1/completions", json={"prompt": "Hello there", **fields}, headers=headers)

    def begin(self, traffic_class=None, **fields):
        return asyncio.create_task(self.post(traffic_class, **fields))

    async def chat(self, **fields):
        fields = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], **fields}
        return await self.openai.chat.completions.create(**fields)

    async def configure(self, expires_s=None, **classes):
        knobs = {"classes": classes}
        await asyncio.to_thread(wire.call, self.control, "configure", None, 30, knobs=knobs, expires_s=expires_s)

    async def report(self):
        report = await asyncio.to_thread(wire.call, self.control, "report", GatewayReport, 30)
        self.seconds += report.seconds
        return report

    async def totals(self, traffic_class="default"):
        """The nonzero counts of all reports so far, with the number of samples of each latency."""
        await self.report()
        totals = {}
        for second in self.seconds:
            if second.traffic_class == traffic_class:
                counts = {name: getattr(second, name) for name in SECOND_COUNTS}
                counts |= {name: sum(buckets.values()) for name, buckets in second.latencies.items()}
                totals |= {name: totals.get(name, 0) + count for name, count in counts.items()}
        return {name: count for name, count in totals.items() if count}


@pytest.fixture
async def start(processor, tokenizer, sockets, monkeypatch):
    monkeypatch.setattr("engine.gateway.service.DRAIN_S", 0)
    async with contextlib.AsyncExitStack() as stack:

        async def start(
            *roles,
            context_tokens=2048,
            keys=None,
            processor=processor,
            tokenizer=tokenizer,
            cors_origins=(),
            saved_knobs=None,
            batches=None,
            state=None,
        ):
            workers = [ScriptedWorker(sockets / f"w{i}.sock", role, context_tokens) for i, role in enumerate(roles)]
            for worker in workers:
                await worker.start()
                stack.callback(worker.stop)
            links = [EmbeddedWorker(worker.path) for worker in workers]
            gateway = Gateway(
                [ModelSetup("smol", processor if roles else None, links)], "planner-key", keys, saved_knobs
            )
            gateway.cors_origins = cors_origins
            if state:
                gateway.access_log = AccessLog(state / "access.log")
                gateway.dialects.store = ResponseStore(state / "responses")
            listener = socket.create_server(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            await stack.enter_async_context(serving(gateway, listener, sockets / "control.sock", batches=batches))
            await until(lambda: all(link.info for link in links))
            http = aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0))
            rig = Rig(gateway, workers, url, sockets / "control.sock", await stack.enter_async_context(http), tokenizer)
            stack.push_async_callback(rig.openai.close)
            return rig

        yield start


@pytest.fixture
async def rig(start, tmp_path):
    return await start("both", state=tmp_path)


@pytest.fixture
def publish(tmp_path):
    """Writes the file of keys, with a class for each key."""

    def digests(values):
        return {hashlib.sha256(key.encode()).hexdigest(): value for key, value in values.items()}

    def publish(required=True, expires=None, **classes):
        ring = {"required": required, "classes": digests(classes), "expires": digests(expires or {})}
        (tmp_path / "new").write_text(json.dumps(ring))
        (tmp_path / "new").replace(tmp_path / "keys.json")

    return publish
