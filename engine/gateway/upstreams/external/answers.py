"""To measure a server, the gateway asks it for more than the client did. This restores the client's answer."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.json import encode

from engine.gateway.api.bodies import COMPLETIONS
from engine.gateway.upstreams.external.events import Json, StreamEvent, index_of
from engine.gateway.upstreams.external.request import ProxiedRequest
from engine.servers.kinds import Kind

_NAMES = ("role", "id", "type", "finish_reason", "stop_reason", "matched_stop")  # come whole, never in parts


@dataclass
class AnswerStyle:
    """How a server answers when it is asked for nothing special. It differs by version and by flags."""

    samples: dict[str, Json] = field(default_factory=dict)  # a sample for each route
    final_usage: bool = False  # a stream ends with its usage
    running_usage: bool = False  # each event has the usage so far
    fingerprint: str | None = None  # vLLM's, which it puts on a choice's last event unless usage follows


def measured(body: Json, proxied: ProxiedRequest, kind: Kind) -> Json:
    """The body that makes the server stream, and count its tokens."""
    options = body.get("stream_options")
    if (
        not proxied.is_streamed(kind)
        or not isinstance(options, dict | None)
        or (proxied.stream and not (kind.running_usage or kind.is_opaque))
    ):
        return body
    counts = {"include_usage": True} | ({"continuous_usage_stats": True} if kind.running_usage else {})
    return body | {"stream": True, "stream_options": (options or {}) | counts}


def as_asked(event: StreamEvent, proxied: ProxiedRequest, kind: Kind, style: AnswerStyle) -> StreamEvent | None:
    """One event of a client's stream, without the usage that only the gateway wanted."""
    final_usage = proxied.wants_usage or style.final_usage
    if event.is_whole or not event.data.get("usage"):
        return event
    if not event.choices:
        return event if final_usage else None
    if not kind.running_usage or proxied.wants_running_usage or style.running_usage:
        return event
    data = {name: value for name, value in event.data.items() if name != "usage"}
    if proxied.path == COMPLETIONS and kind.null_usage:
        data["usage"] = None
    if style.fingerprint and not final_usage and any(choice.get("finish_reason") for choice in event.choices):
        data["system_fingerprint"] = style.fingerprint
    return event._replace(raw=b"data: " + encode(data), data=data)


def joined(events: list[StreamEvent], sample: Json | None, weight_version: str | None) -> Json:
    """What the server would have answered, had it not been asked for a stream."""
    whole: Json = {}
    if sample and isinstance(metadata := sample.get("metadata"), dict):  # SGLang's streams never have it
        version = metadata.get("weight_version") if weight_version is None else weight_version
        whole["metadata"] = {"weight_version": version}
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
            content = message.get("content") or (None if calls or message.get("reasoning") else "")
            choice["message"] = {"role": "assistant", **message, "content": content}
    if isinstance(name := whole.get("object"), str):
        whole["object"] = name.removesuffix(".chunk")
    whole["choices"] = [choices[index] for index in sorted(choices)]
    return _shaped_like(whole, sample) if sample else whole


def _shaped_like(value: Any, sample: Any) -> Any:
    """A stream and a whole answer differ in which empty fields they spell out."""
    if isinstance(value, list) and isinstance(sample, list) and sample:
        return [_shaped_like(each, sample[0]) for each in value]
    if not (isinstance(value, dict) and isinstance(sample, dict)):
        return value
    said = {name: each for name, each in value.items() if each is not None or name in sample}
    empty = {name: each for name, each in sample.items() if name not in said and each in (None, [])}
    return {name: _shaped_like(each, sample.get(name)) for name, each in said.items()} | empty


def _extend(whole: Json, part: Json) -> None:
    for name, value in part.items():
        known = whole.get(name)
        if isinstance(value, dict) and isinstance(known, dict):
            _extend(known, value)
        elif isinstance(value, list) and isinstance(known, list):
            for item in value:
                begun = _begun_call(known, item) if name == "tool_calls" else None
                if begun is None:
                    known.append(item)
                else:
                    _extend(begun, item)
        elif isinstance(value, str) and isinstance(known, str):
            whole[name] = (known or value) if name in _NAMES else known + value
        elif value is not None or name not in whole:
            whole[name] = value


def _begun_call(calls: list[Any], part: object) -> Json | None:
    if not isinstance(part, dict):
        return None
    return next((call for call in calls if isinstance(call, dict) and call.get("index") == part.get("index")), None)
