"""The bodies of the two completion routes. `fields.py` says what becomes of the fields that are not here."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from engine.gateway import limits
from engine.gateway.api import fields
from engine.gateway.errors import invalid, unsupported

_Count = Annotated[int, Meta(ge=1, lt=2**31)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Repetition = Annotated[float, Meta(ge=0.01, le=10)]
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Choices = Annotated[list[str], Meta(min_length=1)]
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
    schema: dict[str, Any] | None = None  # llama.cpp's place for it


class StructuredOutputs(Struct):
    json: str | dict[str, Any] | None = None
    json_object: bool | None = None
    regex: str | None = None
    choice: _Choices | None = None
    grammar: str | None = None
    structural_tag: str | None = None
    whitespace_pattern: str | None = None

    def __post_init__(self) -> None:
        for name in "structural_tag", "whitespace_pattern":
            if getattr(self, name):
                raise unsupported(f"structured_outputs.{name}", "use a grammar for the whole answer")


class Body(Struct, kw_only=True):
    """What both routes share."""

    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    n_predict: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    min_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: _Fraction | None = None
    min_p: _Fraction | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: _Repetition | None = None
    repeat_penalty: _Repetition | None = None
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=limits.STOP_STRINGS)] | None = None
    stop_token_ids: Annotated[list[int], Meta(max_length=limits.STOP_TOKENS)] | None = None
    include_stop_str_in_output: bool | None = None
    no_stop_trim: bool | None = None
    ignore_eos: bool | None = None
    skip_special_tokens: bool | None = None
    add_special_tokens: bool | None = None
    echo: bool | None = None
    n: Annotated[int, Meta(ge=1, le=limits.CHOICES)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: str | dict[str, Any] | None = None
    json_schema: str | dict[str, Any] | None = None
    guided_regex: str | None = None
    regex: str | None = None
    guided_choice: _Choices | None = None
    guided_grammar: str | None = None
    grammar: str | None = None
    ebnf: str | None = None
    cache_salt: Annotated[str, Meta(max_length=limits.SALT_CHARS)] | None = None
    thinking: Any = None  # of any shape, since an external worker may know one that is unsupported here

    def __post_init__(self) -> None:
        if self.n_predict == 0:
            raise invalid("n_predict must be at least 1, or -1 for the rest of the context", "n_predict")
        if self.thinking and self.thinking_type is None:
            raise unsupported("thinking", "give only its type, enabled or disabled, and use max_tokens for a budget")

    @property
    def thinking_type(self) -> Literal["enabled", "disabled"] | None:
        match self.thinking:
            case {"type": "disabled"}:
                return "disabled"
            case {"type": "enabled", **settings} if all(value is None for value in settings.values()):
                return "enabled"
        return None

    @property
    def stops(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))

    @property
    def streams_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


class CompletionBody(Body, kw_only=True):
    prompt: str | list[int | str | list[int]]
    logprobs: _Alternatives | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.echo and self.logprobs is not None:
            raise unsupported("echo", "the prompt has no log probabilities, so leave out echo or logprobs")
        if self.thinking_type == "enabled":
            raise unsupported("thinking", "only a chat template can turn it on, so use /v1/chat/completions")

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class ContentPart(Struct):
    type: str
    text: str | None = None


class CalledFunction(Struct):
    name: str
    arguments: str | dict[str, Any] = "{}"


class ToolCall(Struct):
    function: CalledFunction
    id: str | None = None


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    function_call: CalledFunction | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


class Function(Struct, omit_defaults=True):
    name: _ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(Struct):
    type: Literal["function"]
    function: Function


class FunctionName(Struct):
    name: _ToolName


class NamedChoice(Struct, tag_field="type", tag="function"):
    function: FunctionName


class AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: list[NamedChoice]


class AllowedToolsChoice(Struct, tag_field="type", tag="allowed_tools"):
    allowed_tools: AllowedTools


class ChatBody(Body, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1, max_length=limits.MESSAGES)]
    logprobs: bool | None = None
    top_logprobs: _Alternatives | None = None
    tools: Annotated[list[Tool], Meta(max_length=limits.TOOLS)] | None = None
    tool_choice: Literal["none", "auto", "required"] | NamedChoice | AllowedToolsChoice | None = None
    parallel_tool_calls: bool | None = None
    functions: Annotated[list[Function], Meta(max_length=limits.TOOLS)] | None = None
    function_call: Literal["none", "auto"] | FunctionName | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    include_reasoning: bool | None = None
    separate_reasoning: bool | None = None
    reasoning_format: Literal["none", "auto", "deepseek"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs needs logprobs to be true", "top_logprobs")
        if self.echo:
            raise unsupported("echo", "a chat's answer does not repeat its last message")
        if self.add_special_tokens:
            raise unsupported("add_special_tokens", "the chat template adds them")
        if self.continue_final_message and self.add_generation_prompt:
            raise invalid("continue_final_message excludes add_generation_prompt", "continue_final_message")
        if self.thinking_type == "disabled":
            self.reasoning_effort = "none"
        elif self.thinking_type == "enabled" and self.reasoning_effort in (None, "none"):
            self.reasoning_effort = "medium"

    @property
    def alternatives(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs else None


AnyBody = ChatBody | CompletionBody
CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
BODY_TYPES: dict[str, type[AnyBody]] = {CHAT: ChatBody, COMPLETIONS: CompletionBody}
B = TypeVar("B")

_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_SQUARE = bytes.maketrans(b"{}", b"[]")


def read_request(data: bytes, kind: type[AnyBody]) -> AnyBody:
    """Raises an ApiError unless an embedded worker can do all that the body's fields ask for."""
    body = read_body(data, kind)
    fields.refuse(read_body(data, fields.Refusable))
    return body


def read_body(data: bytes, kind: type[B], name: str = "the body") -> B:
    """Raises an ApiError that names the cause."""
    brackets, too_deep = _brackets(data), f"{name}'s JSON is nested more than {limits.JSON_DEPTH} deep"
    if brackets.count(b"[") > limits.JSON_CONTAINERS:
        raise invalid(f"{name} has more than {limits.JSON_CONTAINERS} JSON arrays and objects")
    try:
        body = msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        field = re.search(r"`\$\.(\w+)|required field `(\w+)`$", str(error))
        unknown_word = str(error).startswith(("Invalid enum value", "Invalid value"))  # a peer may know it
        param, code = field[1] or field[2] if field else None, "unsupported_value" if unknown_word else None
        raise invalid(str(error), param, code) from None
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
