"""The bodies of the two completion routes. Unknown fields are ignored, and null means the default."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from engine.gateway import limits
from engine.gateway.errors import invalid

_Count = Annotated[int, Meta(ge=1, lt=2**31)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Alternatives = Annotated[int, Meta(ge=0, le=limits.TOP_LOGPROBS)]
_Stop = Annotated[str, Meta(max_length=limits.STOP_CHARS)]
_ToolName = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_.-]{1,128}\Z")]


class StreamOptions(Struct):
    include_usage: bool | None = None


class NamedSchema(Struct):
    schema: dict[str, Any]


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class Body(Struct, kw_only=True):
    """What both routes share."""

    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=10)] | None = None
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=limits.STOP_STRINGS)] | None = None
    ignore_eos: bool | None = None
    n: Annotated[int, Meta(ge=1, le=limits.CHOICES)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    cache_salt: Annotated[str, Meta(max_length=limits.SALT_CHARS)] | None = None
    logit_bias: dict[str, float] | None = None

    def __post_init__(self) -> None:
        # Ignoring a field that we know would change the answer would mislead.
        if self.logit_bias:
            raise invalid("logit_bias is not supported; leave it out", "logit_bias")

    @property
    def stops(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))

    @property
    def streams_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


class CompletionBody(Body, kw_only=True):
    prompt: str | list[int | str | list[int]]
    logprobs: _Alternatives | None = None
    echo: bool | None = None
    suffix: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.suffix:
            raise invalid("suffix is not supported; leave it out", "suffix")
        if self.echo and self.logprobs is not None:
            raise invalid("log probabilities of the prompt are not supported; leave out echo or logprobs", "echo")

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class Part(Struct):
    type: str
    text: str | None = None


class CalledFunction(Struct):
    name: str
    arguments: str | dict[str, Any] = "{}"


class ToolCall(Struct):
    function: CalledFunction
    id: str | None = None


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Function(Struct, omit_defaults=True):
    name: _ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(Struct):
    type: Literal["function"]
    function: Function


class ChatBody(Body, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1, max_length=limits.MESSAGES)]
    logprobs: bool | None = None
    top_logprobs: _Alternatives | None = None
    tools: Annotated[list[Tool], Meta(max_length=limits.TOOLS)] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    parallel_tool_calls: bool | None = None
    chat_template_kwargs: dict[str, bool | int | str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs needs logprobs to be true", "top_logprobs")

    @property
    def alternatives(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs else None


UNSUPPORTED = ("logit_bias", "suffix", "echo")  # by embedded workers; an external one may take them
B = TypeVar("B")

_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_SQUARE = bytes.maketrans(b"{}", b"[]")


def read_body(data: bytes, kind: type[B], name: str = "the body") -> B:
    """Raises an ApiError that names the cause."""
    brackets, too_deep = _brackets(data), f"{name}'s JSON is nested more than {limits.JSON_DEPTH} deep"
    if brackets.count(b"[") > limits.JSON_CONTAINERS:
        raise invalid(f"{name} has more than {limits.JSON_CONTAINERS} JSON arrays and objects")
    try:
        body = msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        field = re.search(r"`\$\.(\w+)|required field `(\w+)`$", str(error))
        raise invalid(str(error), field[1] or field[2] if field else None) from None
    except msgspec.DecodeError as error:
        raise invalid(f"{name} is not valid JSON: {_why_malformed(data, str(error))}") from None
    except UnicodeDecodeError:
        raise invalid(f"{name} is not valid UTF-8") from None
    except RecursionError:
        raise invalid(too_deep) from None
    if _too_deep(brackets):
        raise invalid(too_deep)
    return body


def _why_malformed(data: bytes, message: str) -> str:
    """The parser's message, unless the fault is one of two that Python's own encoder writes and it names badly."""
    position = re.search(r"\(byte (\d+)\)", message)
    at = int(position[1]) if position else len(data)
    if data.startswith((b"NaN", b"Infinity", b"-Infinity"), at):
        return f"NaN and Infinity are not JSON numbers (byte {at})"
    if re.search(rb"\\u[dD][89a-fA-F]", data[max(0, at - 12) : at]):
        return f"a string holds a lone surrogate (near byte {at})"
    return message.removeprefix("JSON is malformed: ")


def _brackets(data: bytes) -> bytes:
    """The body's structure, as square brackets; none if there are too few to break a limit.

    It is taken from the bytes, since building or walking a million objects in Python would stall every stream.
    """
    if data.count(b"[") + data.count(b"{") <= limits.JSON_DEPTH:
        return b""
    outside_strings = b"".join(data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    return outside_strings.translate(_SQUARE, _NOT_BRACKETS)


def _too_deep(brackets: bytes) -> bool:
    for _ in range(limits.JSON_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # peels the innermost level
    return bool(brackets)
