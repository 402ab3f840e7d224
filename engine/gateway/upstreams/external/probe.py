"""Learns the features and the speed of a server that nobody else is using, with a few made-up requests."""

import asyncio
import contextlib
import random
import statistics
import time
from dataclasses import dataclass, field, replace
from itertools import cycle, islice, pairwise
from typing import NamedTuple

import aiohttp

from engine.gateway.api.bodies import CHAT, COMPLETIONS
from engine.gateway.upstreams.external.answers import AnswerStyle
from engine.gateway.upstreams.external.events import Json, TokenCounts, read_events, says_something, usage_of
from engine.gateway.upstreams.external.server import ServerClient, ServerFault
from engine.reports import StepSample
from engine.span import attended_pairs

BUDGET_S = 15.0
_PROMPT_WORDS = (4, 16, 64, 256, 1024)
_LONG_STEP_S = 0.4  # the next prompt would take four times as long
_BATCHES = (1, 4, 16)
_OUTPUT_TOKENS = 8
_WORD_IDS = range(1000, 2000)
_SHARED_WORDS = 512
_SHARED_STEPS = 64
_TEXT = "the of and to in that it for on with as at by from this but not are have one all time year day house water"


@dataclass
class ProbeResult:
    steps: list[StepSample] = field(default_factory=list)
    complete: bool = False
    takes_priority: bool = False
    counts_cached: bool = False
    reuses_prefixes: bool = False
    restores_prefixes: bool = False  # of llama.cpp: also once their slot has served another request
    block_tokens: int | None = None  # of vLLM, if it was seen to keep a prompt of whole blocks
    chunk: int | None = (
        None  # about the most tokens of a prompt in a step that it shares, if it was seen to have a limit
    )
    style: AnswerStyle = field(default_factory=AnswerStyle)

    @property
    def features(self) -> tuple[object, ...]:
        caching = self.counts_cached, self.reuses_prefixes, self.restores_prefixes, self.block_tokens
        return self.takes_priority, self.chunk, self.style.fingerprint, *caching


class _Timed(NamedTuple):
    ttft_s: float
    gaps_s: list[float]
    usage: TokenCounts


class _Refused(Exception):
    pass


async def probe(
    server: ServerClient, model: str, slots: int, context_tokens: int | None, known: ProbeResult | None
) -> ProbeResult:
    """Whatever it has found when its time is up, or the server fails. `known` stands unless its features differ."""
    found = ProbeResult()
    with contextlib.suppress(TimeoutError, aiohttp.ClientError, ServerFault, _Refused):
        async with asyncio.timeout(BUDGET_S):
            await _answer_style(server, model, found.style)
            token_s = await _features(server, model, found, slots, context_tokens or 2**31)
            if server.kind.caches_by_block:
                affordable = round(BUDGET_S / 4 / token_s)
                await _blocks(server, model, found, context_tokens or 2**31)
                await _chunk(server, model, found, min(_SHARED_WORDS, (context_tokens or 2**31) // 2, affordable))
            if known and known.features == found.features:
                return replace(known, style=found.style)
            await _decode(server, model, found, 1)
            for words in _PROMPT_WORDS:
                if 2 * words > (context_tokens or 2**31) or await _prefill(server, model, found, words) > _LONG_STEP_S:
                    break
            for batch in sorted({min(batch, slots) for batch in _BATCHES} - {1}):
                await _decode(server, model, found, batch)
            found.complete = True
    return known if known and not found.steps else found


async def _answer_style(server: ServerClient, model: str, style: AnswerStyle) -> None:
    """These also warm it up."""
    body = {"model": model, "max_tokens": 1, "temperature": 0}
    prompts: dict[str, Json] = {
        COMPLETIONS: {"prompt": "1, 2,"},
        CHAT: {"messages": [{"role": "user", "content": "Hi"}]},
    }
    for path, prompt in prompts.items():
        if sample := await server.ask(path, body | prompt):
            style.samples[path] = sample
    async with await server.post(COMPLETIONS, body | prompts[COMPLETIONS] | {"stream": True}) as response:
        events = [event async for events in read_events(response) for event in events]
    style.final_usage = any(event.data.get("usage") and not event.choices for event in events)
    style.running_usage = any(event.data.get("usage") and event.choices for event in events)
    said = [event.data.get("system_fingerprint") for event in events if event.choices]
    style.fingerprint = next((each for each in said if isinstance(each, str)), None)


async def _features(server: ServerClient, model: str, found: ProbeResult, slots: int, context_tokens: int) -> float:
    """Returns about how long a prompt takes for each token."""
    prompt = _prompt(min(server.kind.reused_words, max(context_tokens // 2, 1)))
    first = await _send(server, {"model": model, "prompt": prompt, "max_tokens": 1})
    again = await _send(server, {"model": model, "prompt": f"{prompt} day", "max_tokens": 1})
    found.counts_cached = again.usage.cached_tokens is not None
    found.reuses_prefixes = (again.usage.cached_tokens or 0) > first.usage.prompt_tokens / 2
    if server.kind.caches_by_slot and found.reuses_prefixes:
        # Each must take the slot that is longest unused, and would take another's if they shared two first digits.
        for word in islice(cycle(_TEXT.split()), slots):
            await _send(server, {"model": model, "prompt": f"{word} {_prompt(12)}", "max_tokens": 1})
        later = await _send(server, {"model": model, "prompt": f"{prompt} day one", "max_tokens": 1})
        found.restores_prefixes = (later.usage.cached_tokens or 0) > first.usage.prompt_tokens / 2
    if server.kind.priority_sign:
        with contextlib.suppress(_Refused):
            await _send(server, {"model": model, "prompt": prompt, "max_tokens": 1, "priority": 1})
            found.takes_priority = True
    return first.ttft_s / max(first.usage.prompt_tokens, 1)


async def _blocks(server: ServerClient, model: str, found: ProbeResult, context_tokens: int) -> None:
    """vLLM's answers count no cached tokens by default, but its metrics do."""
    if not (size := await server.block_tokens()) or size + 2 > context_tokens:
        return
    body: Json = {"model": model, "max_tokens": 1}
    tokens, hits = random.choices(_WORD_IDS, k=size + 1), []
    for prompt in (tokens[:-1], tokens):
        await server.ask(COMPLETIONS, body | {"prompt": prompt})
        hits.append(sum((await server.gauges() or {}).get("hits", ())))
    if hits[1] - hits[0] >= size:
        found.block_tokens, found.reuses_prefixes = size, True


async def _chunk(server: ServerClient, model: str, found: ProbeResult, words: int) -> None:
    """vLLM does not show its flags. A stream gets one token for each step that a prompt beside it takes."""
    body = {"model": model, "prompt": _prompt(2), "max_tokens": _SHARED_STEPS, "ignore_eos": True, "stream": True}
    ticks, began = list[float](), asyncio.Event()

    async def tick() -> None:
        try:
            async with await server.post(COMPLETIONS, body) as response:
                async for events in read_events(response):
                    ticks.extend(time.monotonic() for event in events if event.choices)
                    began.set()
        except aiohttp.ClientError:
            pass  # and so no limit is seen
        finally:
            began.set()

    async def steps_of(words: int) -> tuple[int, int]:
        before = len(ticks)
        timed = await _send(server, {"model": model, "prompt": _prompt(words), "max_tokens": 1})
        return len(ticks) - before, timed.usage.prompt_tokens

    ticking = asyncio.create_task(tick())
    try:
        await began.wait()
        (short, _), (long, tokens) = await steps_of(2), await steps_of(words)
    finally:
        ticking.cancel()
    if long - short > 2:  # each count may be off by one
        found.chunk = max(round(tokens / (long - short + 1)), 1)


async def _prefill(server: ServerClient, model: str, found: ProbeResult, words: int) -> float:
    """The faster of two, since whatever else the machine does only adds time."""
    tries = [await _send(server, {"model": model, "prompt": _prompt(words), "max_tokens": 1}) for _ in range(2)]
    seconds, _, usage = min(tries)
    tokens = max(usage.prompt_tokens - (usage.cached_tokens or 0), 1)
    found.steps.append(StepSample(1, tokens, attended_pairs(tokens), seconds))
    return seconds


async def _decode(server: ServerClient, model: str, found: ProbeResult, batch: int) -> None:
    bodies = [{"model": model, "prompt": _prompt(2), "max_tokens": _OUTPUT_TOKENS} for _ in range(batch)]
    tasks = [asyncio.ensure_future(_send(server, body)) for body in bodies]
    try:
        answers = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    if gaps := [gap for answer in answers for gap in answer.gaps_s]:
        attended = sum(answer.usage.prompt_tokens + _OUTPUT_TOKENS // 2 for answer in answers)
        found.steps.append(StepSample(batch, batch, attended, max(statistics.median(gaps), 1e-5)))


def _prompt(words: int) -> str:
    """It starts like no other, so that no cache helps."""
    return " ".join([str(random.randrange(100, 1000)), *random.choices(_TEXT.split(), k=words - 1)])


async def _send(server: ServerClient, body: Json) -> _Timed:
    body |= {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True, "temperature": 0}
    started, times, usage = time.monotonic(), list[float](), None
    async with await server.post(COMPLETIONS, body) as response:
        if response.status != 200:
            raise _Refused
        async for events in read_events(response):
            for event in events:
                usage = usage_of(event.data) or usage
                if event.error_status:
                    raise _Refused
                if any(says_something(choice) or not times for choice in event.choices):
                    times.append(time.monotonic())
    if not times:
        raise _Refused
    usage = usage or TokenCounts(len(body["prompt"].split()), None, len(times))
    return _Timed(times[0] - started, [later - earlier for earlier, later in pairwise(times)], usage)
