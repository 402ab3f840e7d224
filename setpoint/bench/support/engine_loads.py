"""The three loads of the engine benchmark, timed by a streaming client of the OpenAI API."""

import asyncio
import json
import time
from collections.abc import Sequence
from typing import NamedTuple

import aiohttp

from setpoint.terminal.output import Failure


class Load(NamedTuple):
    """All clients start at once. With one output token it measures prefill, otherwise decode."""

    name: str
    clients: int
    prompt_tokens: int
    output_tokens: int
    goal: float  # our speed over the peer's

    @property
    def is_prefill(self) -> bool:
        return self.output_tokens == 1


LOADS = (
    Load("decode, 1 client", 1, 64, 128, goal=1.0),
    Load("decode, 16 clients", 16, 64, 64, goal=1.2),
    Load("prefill", 1, 500, 1, goal=1.1),
)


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


async def tokens_per_s(url: str, model: str, load: Load, prompts: Sequence[list[int]]) -> float:
    try:
        async with aiohttp.ClientSession(url) as session:
            streams = await asyncio.gather(*(_complete(session, model, each, load.output_tokens) for each in prompts))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Failure(f"{url} failed under the load '{load.name}': {error!r}") from error
    if not load.is_prefill:
        return decode_rate(streams)
    return sum(map(len, prompts)) / (max(each.chunks[0] for each in streams) - min(each.sent for each in streams))


async def _complete(session: aiohttp.ClientSession, model: str, prompt: list[int], output_tokens: int) -> Stream:
    body = {"model": model, "prompt": prompt, "max_tokens": output_tokens, "temperature": 0, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    sent, events = time.perf_counter(), []
    async with session.post("/v1/completions", json=body) as response:
        if not response.ok:
            raise Failure(f"{response.url} answered {response.status}: {(await response.text())[:200]}")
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
