"""Reads the server-sent events of OpenAI's two APIs, and joins them into the whole answer."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import aiohttp
import msgspec

MOST_EVENT_BYTES = 16 * 2**20
Json = dict[str, Any]
_NAMES = ("role", "id", "type", "finish_reason", "stop_reason", "matched_stop")  # said whole, never in parts


class Usage(NamedTuple):
    prompt_tokens: int
    cached_tokens: int | None  # None if the server does not say
    output_tokens: int


class Event(NamedTuple):
    raw: bytes  # as it came, without the empty line
    data: Json  # empty for a comment, and for the end
    is_end: bool = False
    is_whole: bool = False  # not an event at all, but an answer that came in one piece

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


async def read_events(response: aiohttp.ClientResponse) -> AsyncIterator[list[Event]]:
    """Those that have come, at each read. Raises aiohttp.ClientError if the stream breaks."""
    rest = b""
    async for data in response.content.iter_any():
        *whole, rest = (rest + data).replace(b"\r\n", b"\n").split(b"\n\n")
        if len(rest) > MOST_EVENT_BYTES:
            raise aiohttp.ClientPayloadError(f"an event is over the limit of {MOST_EVENT_BYTES} bytes")
        yield [_event(raw) for raw in whole if raw.strip()]


def _event(raw: bytes) -> Event:
    fields = [line.partition(b":") for line in raw.split(b"\n")]
    data = b"\n".join([value for name, _, value in fields if name == b"data"]).strip()
    if data == b"[DONE]":
        return Event(raw, {}, is_end=True)
    if errors := [value for name, _, value in fields if name == b"error"]:  # as llama.cpp once wrote them
        return Event(raw, {"error": read_object(errors[0]) or "unreadable"})
    return Event(raw, read_object(data))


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


def usage_of(data: Json) -> Usage | None:
    """From llama.cpp's timings too, which it sends unasked."""
    usage, timings = (found if isinstance(found := data.get(name), dict) else {} for name in ("usage", "timings"))
    details = usage.get("prompt_tokens_details")
    cached = whole_number(details.get("cached_tokens") if isinstance(details, dict) else timings.get("cache_n"))
    if (prompt := whole_number(usage.get("prompt_tokens"))) is not None:
        return Usage(prompt, cached, whole_number(usage.get("completion_tokens")) or 0)
    if (computed := whole_number(timings.get("prompt_n"))) is not None:
        return Usage(computed + (cached or 0), cached, whole_number(timings.get("predicted_n")) or 0)
    return None


def joined(events: list[Event]) -> Json:
    """What the server would have answered, had it not been asked for a stream."""
    whole: Json = {}
    choices: dict[int, Json] = {}
    for event in events:
        whole |= {name: value for name, value in event.data.items() if value is not None or name not in whole}
        for choice in event.choices:
            _extend(choices.setdefault(index_of(choice), {}), choice)
    for choice in choices.values():
        if isinstance(message := choice.pop("delta", None), dict):
            calls = [call for call in message.get("tool_calls") or () if isinstance(call, dict)]
            for call in calls:
                call.pop("index", None)
            choice["message"] = {
                "role": "assistant",
                **message,
                "content": message.get("content") or (None if calls else ""),
            }
    if isinstance(name := whole.get("object"), str):
        whole["object"] = name.removesuffix(".chunk")
    return whole | {"choices": [choices[index] for index in sorted(choices)]}


def _extend(whole: Json, part: Json) -> None:
    for name, value in part.items():
        known = whole.get(name)
        if isinstance(value, dict) and isinstance(known, dict):
            _extend(known, value)
        elif isinstance(value, list) and isinstance(known, list):
            for item in value:
                begun = _begun_call(known, item) if name == "tool_calls" else None
                known.append(item) if begun is None else _extend(begun, item)
        elif isinstance(value, str) and isinstance(known, str):
            whole[name] = (known or value) if name in _NAMES else known + value
        elif value is not None or name not in whole:
            whole[name] = value


def _begun_call(calls: list[Any], part: object) -> Json | None:
    if not isinstance(part, dict):
        return None
    return next((call for call in calls if isinstance(call, dict) and call.get("index") == part.get("index")), None)
