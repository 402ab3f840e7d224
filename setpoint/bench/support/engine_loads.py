"""The three loads of the engine benchmark, timed by a streaming client of the OpenAI API on servers that take turns."""

import asyncio
import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import aiohttp

from setpoint.bench.support.servers import Server, foreign_cpu_s
from setpoint.terminal.output import Failure, say

T = TypeVar("T")
_PAUSE_S = 0.3
_MOST_PAUSES = 30  # before one turn
_IDLE_CORES = 0.1
_MOST_TRIES = 3  # of one load in one round


class CutCharacter(Failure):
    """llama-server answers with an error when its output ends in the middle of a character."""


class Load(NamedTuple):
    """All clients start at once. With one output token it measures prefill, otherwise decode."""

    name: str
    clients: int
    prompt_tokens: int
    output_tokens: int

    @property
    def is_prefill(self) -> bool:
        return self.output_tokens == 1


class LoadSet(NamedTuple):
    warm_up: tuple[Load, ...]  # not timed
    loads: tuple[Load, ...]


LOADS = (Load("decode, 1 client", 1, 64, 128), Load("decode, 16 clients", 16, 64, 64), Load("prefill", 1, 500, 1))
FULL = LoadSet(warm_up=LOADS, loads=LOADS)
SHORT = LoadSet(
    warm_up=(Load("warm-up", 16, 4, 2), Load("warm-up", 1, 4, 2)),
    loads=(Load("decode, 1 client", 1, 8, 16), Load("decode, 16 clients", 16, 8, 16), Load("prefill", 1, 256, 1)),
)


class Turns(NamedTuple):
    rates: dict[tuple[Load, str], list[float]]  # tokens a second in each round, by the server's name
    foreign_cores: float  # taken during turns by anything but the client and the server whose turn it was


class _Turn(NamedTuple):
    rate: float
    seconds: float
    foreign_s: float


class Stream(NamedTuple):
    """One answer: when it was asked for, when each chunk came, and how many tokens the chunks held in all."""

    sent: float
    chunks: list[float]
    tokens: int


def decode_rate(streams: Sequence[Stream]) -> float:
    """Tokens a second while every client is decoding: from the last first chunk to the first last one."""
    start, end = max(stream.chunks[0] for stream in streams), min(stream.chunks[-1] for stream in streams)
    if end <= start:
        raise Failure("the server never decoded for all clients at once")
    shares = [sum(start < at <= end for at in stream.chunks) / len(stream.chunks) for stream in streams]
    return sum(share * stream.tokens for share, stream in zip(shares, streams, strict=True)) / (end - start)


def unique_prompts(text: list[int], vocab: int) -> Iterator[list[int]]:
    """Prose behind a first token that never repeats, so that no prefix cache helps."""
    chance = random.Random(0)
    for first in range(vocab // 8, vocab):
        start = chance.randrange(len(text))
        yield [first, *text[start:], *text[:start]]


def take_turns(
    servers: dict[str, Server],
    model: str,
    schedule: LoadSet,
    texts: Iterator[list[int]],
    rounds: int,
    after_round: Callable[[], object] = lambda: None,
) -> Turns:
    """All get the same prompts, one after the other, and they swap places each round."""

    def prompts_for(load: Load) -> list[list[int]]:
        return [text[: load.prompt_tokens] for text in islice(texts, load.clients)]

    def warm_up(server: Server, load: Load) -> None:
        asyncio.run(_send(server.url, model, load, prompts_for(load)))

    def each_in_turn(load: Load, number: int) -> dict[str, _Turn]:
        prompts, turns = prompts_for(load), {}
        for name in sorted(servers, reverse=number % 2 == 1):
            pause_until_idle(list(servers.values()))
            foreign_before_s, started = foreign_cpu_s(servers[name]), time.monotonic()
            rate = asyncio.run(tokens_per_s(servers[name].url, model, load, prompts))
            turns[name] = _Turn(rate, time.monotonic() - started, foreign_cpu_s(servers[name]) - foreign_before_s)
        return turns

    say("warming up", stderr=True)
    for load in schedule.warm_up:
        for server in servers.values():
            _with_whole_characters(partial(warm_up, server, load))
    rates: dict[tuple[Load, str], list[float]] = {(load, name): [] for load in schedule.loads for name in servers}
    foreign_s = turns_s = 0.0
    for number in range(rounds):
        say(f"round {number + 1} of {rounds}", stderr=True)
        for load in schedule.loads:
            for name, turn in _with_whole_characters(partial(each_in_turn, load, number)).items():
                rates[load, name].append(turn.rate)
                turns_s += turn.seconds
                foreign_s += turn.foreign_s
        after_round()
    return Turns(rates, max(0, foreign_s) / turns_s)


def _with_whole_characters(send_new_prompts: Callable[[], T]) -> T:
    for _ in range(_MOST_TRIES - 1):
        try:
            return send_new_prompts()
        except CutCharacter:
            say("the peer's answer ended within a character, so the load is repeated with new prompts", stderr=True)
    return send_new_prompts()


def pause_until_idle(servers: Sequence[Server]) -> None:
    """Threads go on spinning for a while after a turn. A server that never rests shows in `foreign_cores`."""
    for _ in range(_MOST_PAUSES):
        before_s = sum(server.cpu_s() for server in servers)
        time.sleep(_PAUSE_S)
        if sum(server.cpu_s() for server in servers) - before_s < _IDLE_CORES * _PAUSE_S:
            return


async def _send(url: str, model: str, load: Load, prompts: Sequence[list[int]]) -> list[Stream]:
    try:
        async with aiohttp.ClientSession(url) as session:
            return await asyncio.gather(*(_complete(session, model, each, load.output_tokens) for each in prompts))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Failure(f"{url} failed under the load '{load.name}': {error!r}") from error


async def tokens_per_s(url: str, model: str, load: Load, prompts: Sequence[list[int]]) -> float:
    streams = await _send(url, model, load, prompts)
    if not load.is_prefill:
        return decode_rate(streams)
    return sum(map(len, prompts)) / (max(each.chunks[0] for each in streams) - min(each.sent for each in streams))


async def _complete(session: aiohttp.ClientSession, model: str, prompt: list[int], output_tokens: int) -> Stream:
    body = {"model": model, "prompt": prompt, "max_tokens": output_tokens, "temperature": 0, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    sent, events = time.perf_counter(), []
    async with session.post("/v1/completions", json=body) as response:
        if not response.ok:
            text = await response.text()
            kind = CutCharacter if "Failed to parse input" in text else Failure
            raise kind(f"{response.url} answered {response.status}: {text[:200]}")
        async for line in response.content:
            if line.startswith(b"data: {"):
                events.append((time.perf_counter(), line))
    # Parsed only now, since the client shares its cores with the server.
    parsed = [(at, json.loads(line.removeprefix(b"data: "))) for at, line in events]
    usage = (parsed[-1][1].get("usage") if parsed else None) or {}
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    if (usage.get("prompt_tokens"), usage.get("completion_tokens"), cached) != (len(prompt), output_tokens, 0):
        asked = f"{len(prompt)} uncached prompt tokens and {output_tokens} new ones"
        raise Failure(f"{response.url} did other work than the {asked} that were asked for: its usage is {usage}")
    texts = [at for at, event in parsed if any(choice.get("text") for choice in event.get("choices", ()))]
    return Stream(sent, texts or [parsed[-1][0]], output_tokens)
