"""What must hold of each parser for any bytes, with inputs to start from. A parser may refuse; it may not break."""

import asyncio
import functools
import gzip
import json
import math
import socket
import struct
import tempfile
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from engine.kv.transfer.channel import TransferChannel
from engine.kv.transfer.inbox import Inbox
from engine.kv.transfer.protocol import Answer, Done, TransferLimits, TransferOffer, Want
from engine.kv.transfer.receiver import Receiver, ReceiverSpec
from intent import units
from intent.errors import InputError
from intent.files.documents import read_cluster, read_intents, to_yaml
from intent.objective import Objective
from intent.schedule import Schedule, parse_days, parse_timezone, parse_when
from intent.translate.translator import translate
from intent.vocabulary import METRICS
from setpoint.traffic.geometry import advise, measure
from setpoint.traffic.prompts import scaled
from setpoint.traffic.traces import read_trace

EXAMPLES = Path(__file__).parents[2] / "examples"
STORED = read_intents((EXAMPLES / "intents.yaml").read_bytes(), "file")
BLOCK_BYTES = 8
TARGETS = {}


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, [seed.encode() if isinstance(seed, str) else seed for seed in seeds]
        return function

    return register


def text(data):
    return data.decode(errors="surrogateescape")  # as a command line hands it over


@target("ttft p95 <= 800ms", "p99.9 itl ≤ 1.5 sec", "bandwidth >= 20Mbit/s", "cost <= $0.45/Mtok", "memory < 2GiB")
def objectives(data):
    try:
        objective = Objective.parse(text(data))
    except InputError:
        return
    assert Objective.model_validate_json(objective.model_dump_json()) == objective
    assert objective.holds(objective.value) and str(objective).startswith(objective.metric)


@target("1m30s", "250 us", "1,234.5 MB/s", "16GiB", "30k tokens per min", "0,5 %", "usd 2e-3/1k tokens")
def quantities(data):
    for metric in METRICS:
        with suppress(InputError):
            value = units.parse_value(metric, text(data))
            assert 0 <= value <= 3 * float(units.LARGEST) and units.show(metric, value)


@target("08:00-20:00|mon-fri|Europe/Berlin", "22:30 to 6:00|weekends, wed|utc", "0:00~24:00||Asia/Kathmandu")
def schedules(data):
    when, days, zone = (*text(data).split("|", 2), "", "")[:3]
    with suppress(InputError):
        schedule = Schedule(parse_when(when), parse_days(days), parse_timezone(zone or "utc"))
        assert (parse_when(schedule.when), parse_days(schedule.days)) == schedule[:2]
        assert schedule.minutes() and schedule.active(datetime(2026, 3, 29, 1, tzinfo=UTC)) in (True, False)


@target("Keep chat's p95 first token under 800 ms", "cap port 873 at 20 Mbps from 8am to 6pm", "make chat 20% stricter")
def sentences(data):
    with suppress(InputError):
        translation = translate(data.decode(errors="replace"), existing=STORED, rules_only=True)
        assert bool(translation.question) != bool(translation.read_back)


@target(*(path.read_bytes() for path in sorted(EXAMPLES.glob("[ic]*.yaml"))))
def files(data):
    with suppress(InputError):
        read_cluster(data, "file")
    try:
        intents = read_intents(data, "file")
    except InputError:
        return
    assert read_intents(to_yaml(intents).encode(), "file") == intents


_MOONCAKE = '{"timestamp": 3000, "input_length": 900, "output_length": 50, "hash_ids": [0, 14]}\n'


@target(
    _MOONCAKE + _MOONCAKE.replace("3000", "1e4").replace("14", '"a"'),
    gzip.compress(_MOONCAKE.encode(), mtime=0),
    'TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.68,374,44\n16.11.2023 18:16:00,"1,200",4\n',
    '{"block_size": 64, "requests": [{"t": 9e9, "requests": [{"t": 9e9, "in": 99, "out": 2, "hash_ids": [1, 2]}]},'
    ' {"t": 1e308, "in": 0, "out": 0}]}',
)
def traces(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        try:
            trace = read_trace(file.name)
        except InputError:
            return
    arrivals = [request.arrival_s for request in trace.requests]
    assert arrivals == sorted(arrivals) and arrivals[0] == 0 and math.isfinite(arrivals[-1])
    geometry, curve = measure(trace)
    json.dumps([vars(geometry), advise(geometry, curve)], allow_nan=False)
    assert all(1 <= len(call.prompt) <= 32 and 1 <= call.max_tokens <= 4 for call in scaled(trace, 32, 4))


def _offer(tokens=20, **fields):
    keys = [bytes([block]) for block in range(-(-tokens // 16))]
    return TransferOffer("a", "chat", 10, "layout", tokens, BLOCK_BYTES, keys, **fields)


@target(
    msgspec.msgpack.encode(_offer()),
    msgspec.msgpack.encode(_offer(32, more=True)) + b"\xc1" + msgspec.msgpack.encode(_offer(40, first_block=2)),
    msgspec.msgpack.encode(msgspec.structs.asdict(_offer()) | {"unknown": [[{"a": ["é"]}]]}),
)
def kv_frames(data):
    """From a peer that knows the secret, so that its messages reach the decoder. 0xC1 parts them."""
    _runner().run(_serve_connection(data.split(b"\xc1")[:4]))


@functools.cache
def _runner():
    return asyncio.Runner()


async def _serve_connection(messages):
    limits, delivered = TransferLimits(stall_s=60), {}
    inbox = Inbox(limits, delivered.__setitem__)
    receiver = Receiver(b"secret", limits, inbox, lambda: ReceiverSpec("layout", BLOCK_BYTES, 100), lambda _: 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with asyncio.TaskGroup() as tasks:  # so that whatever ends the receiver is raised here
            serving = tasks.create_task(receiver.serve(listener))
            inbox.expect("a")
            with suppress(ConnectionError):
                await _send(listener.getsockname(), messages)
            inbox.drop("a")
            await _send(listener.getsockname(), [])  # it still takes connections
            serving.cancel()
    if payload := delivered.get("a"):
        assert payload.positions.stop <= 100 and payload.data.shape == (
            len(payload.keys) - payload.first_block,
            BLOCK_BYTES,
        )
        assert set(payload.data.flat) <= {7}


async def _send(address, messages):
    with closing(TransferChannel(socket.socket(), 60)) as channel:
        await channel.connect(address)
        await channel.handshake(b"secret", as_sender=True)
        for message in messages:
            await channel.write(struct.pack("!I", len(message)))
            await channel.write(message)
            if isinstance(answer := await channel.receive(Answer), Want):
                if blocks := len(msgspec.msgpack.decode(message, type=TransferOffer).keys) - answer.first_block:
                    await channel.write(bytes([7]) * BLOCK_BYTES * blocks)
                await channel.receive(Done)
