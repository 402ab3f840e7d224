"""Reads the server-sent events of OpenAI's two APIs, and counts the tokens in them."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import aiohttp
import msgspec

MOST_EVENT_BYTES = 16 * 2**20
Json = dict[str, Any]
_MOST_TOKENS = 2**17  # that one event is believed to hold


class TokenCounts(NamedTuple):
    prompt_tokens: int
    cached_tokens: int | None  # None if the server does not say
    output_tokens: int


class StreamEvent(NamedTuple):
    raw: bytes  # as it came, without the empty line
    data: Json  # empty for a comment, and for the end
    is_end: bool = False
    is_whole: bool = False  # not an event at all, but an answer that came in one piece
    tokens: tuple[int, ...] = ()  # for each token in it, the choice's index

    @property
    def choices(self) -> list[Json]:
        choices = self.data.get("choices")
        return [each for each in choices if isinstance(each, dict)] if isinstance(choices, list) else []

    @property
    def error_status(self) -> int | None:
        error = self.data.get("error") or (self.data if self.data.get("object") == "error" else None)
        if not error:
            return None
        code = error.get("code") if isinstance(error, dict) else None
        return code if isinstance(code, int) and 400 <= code <= 599 else 500


async def read_events(response: aiohttp.ClientResponse) -> AsyncIterator[list[StreamEvent]]:
    """Those that have come, at each read. Raises aiohttp.ClientError if the stream breaks."""
    rest = b""
    async for data in response.content.iter_any():
        *whole, rest = (rest + data).replace(b"\r\n", b"\n").split(b"\n\n")
        if len(rest) > MOST_EVENT_BYTES:
            raise aiohttp.ClientPayloadError(f"an event is over the limit of {MOST_EVENT_BYTES} bytes")
        yield [_event(raw) for raw in whole if raw.strip()]


def split_events(data: bytes) -> list[StreamEvent]:
    """Of complete events, with line feeds alone."""
    return [_event(raw) for raw in data.split(b"\n\n") if raw.strip()]


def _event(raw: bytes) -> StreamEvent:
    fields = [line.partition(b":") for line in raw.split(b"\n")]
    data = b"\n".join([value for name, _, value in fields if name == b"data"]).strip()
    if data == b"[DONE]":
        return StreamEvent(raw, {}, is_end=True)
    if errors := [value for name, _, value in fields if name == b"error"]:  # as llama.cpp once wrote them
        return StreamEvent(raw, {"error": read_object(errors[0]) or "unreadable"})
    return StreamEvent(raw, read_object(data))


def read_object(data: bytes) -> Json:
    """Empty if it is no JSON object. A server may cut a character in two, which does not spoil the rest."""
    try:
        try:
            found = msgspec.json.decode(data)
        except UnicodeDecodeError:
            found = msgspec.json.decode(data.decode(errors="replace"))
    except (msgspec.DecodeError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def index_of(choice: Json) -> int:
    return whole_number(choice.get("index")) or 0


def whole_number(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**31 else None


def says_something(choice: Json) -> bool:
    """Whether it stands for a token. A chat's opening role does not, nor does a bare reason to finish."""
    delta = choice.get("delta")
    if isinstance(delta, dict):
        return any(value for name, value in delta.items() if name != "role")
    return bool(choice.get("text")) or not choice.get("finish_reason")


def usage_of(data: Json) -> TokenCounts | None:
    """From llama.cpp's timings too, which it sends unasked."""
    usage, timings = (found if isinstance(found := data.get(name), dict) else {} for name in ("usage", "timings"))
    details = usage.get("prompt_tokens_details")
    cached = whole_number(details.get("cached_tokens") if isinstance(details, dict) else timings.get("cache_n"))
    if (prompt := whole_number(usage.get("prompt_tokens"))) is not None:
        return TokenCounts(prompt, cached, whole_number(usage.get("completion_tokens")) or 0)
    if (computed := whole_number(timings.get("prompt_n"))) is not None:
        return TokenCounts(computed + (cached or 0), cached, whole_number(timings.get("predicted_n")) or 0)
    return None


class TokenCounter:
    """For one answer. An event may hold several tokens: under speculation, or when the server is behind."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def counted(self, event: StreamEvent) -> StreamEvent:
        """By the server's running usage, or else one for each choice that says something."""
        choices = event.choices
        usage = usage_of(event.data) if "usage" in event.data or "timings" in event.data else None
        tokens = [index_of(choice) for choice in choices if says_something(choice) or event.is_whole]
        if usage and event.is_whole and tokens:
            tokens = [tokens[at % len(tokens)] for at in range(min(usage.output_tokens, _MOST_TOKENS))] or tokens
        elif usage and len(choices) == 1:
            index = index_of(choices[0])
            tokens = [index] * min(usage.output_tokens - self._counts[index], _MOST_TOKENS)
        self._counts.update(tokens)
        return event._replace(tokens=tuple(tokens))

    def unseen(self, usage: TokenCounts) -> int:
        """The tokens that the answer's final usage has, beyond those that its events showed."""
        return min(max(usage.output_tokens - self._counts.total(), 0), _MOST_TOKENS)
