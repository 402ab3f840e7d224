"""A request of OpenAI's Responses API, as a chat request."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct

from engine.gateway import limits
from engine.gateway.api.bodies import read_body
from engine.gateway.dialects import conversation as chat
from engine.gateway.dialects.conversation import Conversation, Json
from engine.gateway.dialects.fields import RESPONSES, needed, unsupported_type
from engine.gateway.dialects.response_store import ResponseStore, StoredResponse
from engine.gateway.dialects.responses_writer import ResponsesWriter
from engine.gateway.errors import RequestError, invalid, unsupported

_LOGPROBS = "message.output_text.logprobs"


class _ItemPart(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: str | None = None


class _InputItem(Struct):
    """The fields of every type of item that is served, so that any other type is refused by its name."""

    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[_ItemPart] | None = None
    summary: list[_ItemPart] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    output: Any = None


class _ResponsesTool(Struct):
    type: str
    name: str | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class _ResponsesToolChoice(Struct):
    type: str
    name: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: list[_ResponsesTool] = []


class _TextFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    name: str = "answer"
    schema: Json | None = None
    description: str | None = None
    strict: bool | None = None


class _TextOptions(Struct):
    format: _TextFormat | None = None


class _ReasoningOptions(Struct):
    effort: str | None = None
    mode: str | None = None


class _ResponsesBody(Struct):
    input: str | list[_InputItem] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    metadata: dict[str, str] | None = None
    max_output_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    tools: list[_ResponsesTool] | None = None
    tool_choice: Literal["none", "auto", "required"] | _ResponsesToolChoice | None = None
    text: _TextOptions | None = None
    reasoning: _ReasoningOptions | None = None
    include: list[str] | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=limits.TOP_LOGPROBS)] | None = None
    stream: bool | None = None


class ResponsesDialect:
    """`owner` is the only one who can continue, read or delete what this request stores."""

    PARAMS: ClassVar[Mapping[str, str]] = {
        "messages": "input",
        "max_tokens": "max_output_tokens",
        "response_format": "text.format",
        "reasoning_effort": "reasoning.effort",
    }

    def __init__(self, store: ResponseStore, owner: str) -> None:
        self._store, self._owner = store, owner

    async def to_chat(self, data: bytes) -> Json:
        self._given = read_body(data, dict[str, Any])
        passed_on = RESPONSES.passed_on(self._given)
        body = self._body = read_body(data, _ResponsesBody)
        self._conversation = Conversation(await self._history(body.previous_response_id))
        items = [_InputItem(role="user", content=body.input)] if isinstance(body.input, str) else body.input or []
        _add_items(self._conversation, items)
        if not (messages := self._conversation.with_system(body.instructions)):
            raise invalid("the body has no input", "input")
        if not body.tools:
            passed_on.pop("parallel_tool_calls", None)  # some servers refuse it without tools
        return passed_on | {"messages": messages} | _settings(body)

    def writer(self) -> ResponsesWriter:
        return ResponsesWriter(self._given, None if self._body.store is False else self._save)

    async def _history(self, response_id: str | None) -> list[Json]:
        if response_id is None:
            return []
        if (stored := await self._store.get(self._owner, response_id)) is None:
            raise not_stored(400, "previous_response_id", "previous_response_not_found")
        return stored.messages

    async def _save(self, response: Json) -> bool:
        _add_items(self._conversation, msgspec.convert(response["output"], list[_InputItem]))
        return await self._store.put(self._owner, StoredResponse(response, self._conversation.messages))


def not_stored(status: int, param: str | None = None, code: str | None = None) -> RequestError:
    """The same for another key's response as for one that never was."""
    cause = "no response with this id is stored for this key; it may have expired or been deleted, or had store false"
    return RequestError(status, "invalid", cause, param=param, code=code)


def _settings(body: _ResponsesBody) -> Json:
    reasoning = body.reasoning or _ReasoningOptions()
    if reasoning.mode not in (None, "standard"):
        raise unsupported("reasoning.mode", "use reasoning.effort")
    wants_logprobs = _LOGPROBS in (body.include or ()) or bool(body.top_logprobs)
    return chat.without_nulls(
        max_tokens=body.max_output_tokens,
        tools=[_tool(tool) for tool in body.tools or ()] or None,
        tool_choice=_tool_choice(body),
        response_format=_response_format(body.text.format if body.text else None),
        reasoning_effort=reasoning.effort,
        logprobs=wants_logprobs or None,
        top_logprobs=body.top_logprobs or None,
    )


def _add_items(conversation: Conversation, items: Iterable[_InputItem]) -> None:
    for item in items:
        match item.type:
            case "message":
                role = needed(item.role, "a message", "role", "input")
                parts = _parts(needed(item.content, "a message", "content", "input"))
                conversation.say("system" if role == "developer" else role, parts)
            case "reasoning":
                conversation.think("\n".join(part.get("text", "") for part in _parts(item.content or item.summary)))
            case "function_call":
                if not (item.call_id and item.name and isinstance(item.arguments, str)):
                    raise invalid("a function_call needs call_id, name and arguments, each a string", "input")
                conversation.call(item.call_id, item.name, item.arguments)
            case "function_call_output":
                conversation.add_result(
                    needed(item.call_id, "a function_call_output", "call_id", "input"), _output(item)
                )
            case other:
                raise unsupported_type("input", "an item", other, "message, function_call, function_call_output")


def _output(item: _InputItem) -> list[Json]:
    try:
        return _parts(msgspec.convert(item.output, str | list[_ItemPart]))
    except msgspec.ValidationError as error:
        raise invalid(
            f"the output of a function_call_output is a string or a list of parts: {error}", "input"
        ) from None


def _parts(content: str | list[_ItemPart] | None) -> list[Json]:
    return [chat.text_part(content)] if isinstance(content, str) else [_part(part) for part in content or ()]


def _part(part: _ItemPart) -> Json:
    match part.type:
        case "input_text" | "output_text" | "reasoning_text" | "summary_text" | "text":
            return chat.text_part(needed(part.text, f"a part of type {part.type}", "text", "input"))
        case "refusal":
            return chat.text_part(needed(part.refusal, "a part of type refusal", "refusal", "input"))
        case "input_image":
            return chat.image_part(
                needed(part.image_url, "a part of type input_image", "image_url", "input"), part.detail
            )
    raise unsupported_type("input", "a part", part.type, "input_text, input_image")


def _tool(tool: _ResponsesTool) -> Json:
    if tool.defer_loading:
        raise unsupported("tools.defer_loading", "there is no tool search, so the model sees every tool")
    return chat.function_tool(_function_name(tool, "tools"), tool.description, tool.parameters, tool.strict)


def _tool_choice(body: _ResponsesBody) -> str | Json | None:
    choice = body.tool_choice
    if not isinstance(choice, _ResponsesToolChoice):
        return choice if body.tools or choice == "required" else None
    if choice.type != "allowed_tools":
        return chat.named_function(_function_name(choice, "tool_choice"))
    allowed = [chat.named_function(_function_name(tool, "tool_choice")) for tool in choice.tools]
    return {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": allowed}}


def _function_name(tool: _ResponsesTool | _ResponsesToolChoice, param: str) -> str:
    if tool.type != "function":
        raise unsupported_type(param, "a tool", tool.type, "function")
    return needed(tool.name, "a function", "name", param)


def _response_format(form: _TextFormat | None) -> Json | None:
    if form is None or form.type == "text":
        return None
    if form.type == "json_object":
        return {"type": "json_object"}
    schema = needed(form.schema, "a format of type json_schema", "schema", "text.format")
    named = chat.without_nulls(name=form.name, schema=schema, description=form.description, strict=form.strict)
    return {"type": "json_schema", "json_schema": named}
