"""A request of Anthropic's Messages API, as a chat request."""

from collections.abc import Mapping
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct

from engine.gateway.api.bodies import read_body
from engine.gateway.dialects import conversation as chat
from engine.gateway.dialects.conversation import Conversation, Json
from engine.gateway.dialects.fields import MESSAGES, needed, unsupported_type
from engine.gateway.dialects.messages_writer import MessagesWriter
from engine.gateway.errors import invalid, unsupported

_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class _InputBlock(Struct):
    """The fields of every type of block that is served, so that any other type is refused by its name."""

    type: str
    text: str | None = None
    thinking: str | None = None
    source: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None


class _InputMessage(Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[_InputBlock]


class _MessagesTool(Struct):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    input_examples: list[Json] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class _MessagesToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _ThinkingOptions(Struct):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: int | None = None
    display: str | None = None


class _OutputFormat(Struct):
    type: Literal["json_schema"]
    schema: Json


class _OutputConfig(Struct):
    effort: str | None = None
    format: _OutputFormat | None = None


class _UserMetadata(Struct):
    user_id: str | None = None


class _MessagesBody(Struct):
    messages: Annotated[list[_InputMessage], Meta(min_length=1)]
    system: str | list[_InputBlock] | None = None
    max_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    stop_sequences: list[str] | None = None
    tools: list[_MessagesTool] | None = None
    tool_choice: _MessagesToolChoice | None = None
    thinking: _ThinkingOptions | None = None
    output_config: _OutputConfig | None = None
    output_format: _OutputFormat | None = None  # the older place of `output_config.format`
    metadata: _UserMetadata | None = None
    stream: bool | None = None


class MessagesDialect:
    PARAMS: ClassVar[Mapping[str, str]] = {
        "stop": "stop_sequences",
        "response_format": "output_config.format",
        "reasoning_effort": "thinking or output_config.effort",
        "thinking_token_budget": "thinking.budget_tokens",
    }

    async def to_chat(self, data: bytes) -> Json:
        passed_on = MESSAGES.passed_on(read_body(data, dict[str, Any]))
        body = self._body = read_body(data, _MessagesBody)
        return passed_on | _messages(body) | _tools(body) | _thinking(body) | _settings(body)

    def writer(self) -> MessagesWriter:
        body = self._body
        needed(body.max_tokens, "the body", "max_tokens", "max_tokens")
        shows_reasoning = not body.thinking or body.thinking.display != "omitted"
        return MessagesWriter(bool(body.stream), shows_reasoning, body.stop_sequences or ())


def _messages(body: _MessagesBody) -> Json:
    conversation = Conversation()
    conversation_start = [_InputMessage("system", body.system)] if body.system else []
    for role, turn in groupby([*conversation_start, *body.messages], key=lambda message: message.role):
        _add_turn(conversation, role, [block for message in turn for block in _blocks(message.content)])
    messages = conversation.with_system(None)
    last = messages[-1] if messages else {}
    if last.get("role") == "assistant" and last["content"] and "tool_calls" not in last:
        return {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}
    return {"messages": messages}


def _add_turn(conversation: Conversation, role: str, blocks: list[_InputBlock]) -> None:
    """A chat wants the results of calls before anything else that the user says."""
    parts = []
    for block in blocks:
        match role, block.type:
            case "assistant", "thinking":
                conversation.think(block.thinking or "")
            case "assistant", "redacted_thinking":
                pass  # only the model that wrote it can read it
            case "assistant", "tool_use":
                if not (block.id and block.name and isinstance(block.input, dict)):
                    raise invalid("a tool_use block needs an id, a name and an object as its input", "messages")
                conversation.call(block.id, block.name, msgspec.json.encode(block.input).decode())
            case "user", "tool_result":
                call_id = needed(block.tool_use_id, "a tool_result block", "tool_use_id", "messages")
                conversation.add_result(call_id, _result(block))
            case _:
                parts.append(_part(block))
    if parts:
        conversation.say(role, parts)


def _blocks(content: str | list[_InputBlock]) -> list[_InputBlock]:
    return [_InputBlock("text", content)] if isinstance(content, str) else content


def _result(block: _InputBlock) -> list[Json]:
    """A chat's tool message has no flag for a failure, so its text says so."""
    try:
        content = msgspec.convert(block.content or "", str | list[_InputBlock])
    except msgspec.ValidationError as error:
        raise invalid(f"the content of a tool_result is a string or a list of blocks: {error}", "messages") from None
    parts = [_part(each) for each in _blocks(content)]
    return [chat.text_part("The tool failed:"), *parts] if block.is_error else parts


def _part(block: _InputBlock) -> Json:
    match block.type, block.source:
        case "text", _:
            return chat.text_part(needed(block.text, "a text block", "text", "messages"))
        case "image", {"type": "base64", "media_type": str(kind), "data": str(data)}:
            return chat.image_part(f"data:{kind};base64,{data}")
        case "image", {"type": "url", "url": str(url)}:
            return chat.image_part(url)
        case "image", _:
            raise invalid("an image needs a source of type base64 or url", "messages")
    known = "text or image, tool_use or thinking for the assistant, or tool_result for the user"
    raise unsupported_type("messages", "a block", block.type, known)


def _tools(body: _MessagesBody) -> Json:
    choice = body.tool_choice or _MessagesToolChoice("auto")
    if not body.tools and choice.type in ("auto", "none"):
        return {}
    chosen = _TOOL_CHOICES.get(choice.type) or chat.named_function(needed(choice.name, "a tool", "name", "tool_choice"))
    return chat.without_nulls(
        tools=[_tool(tool) for tool in body.tools or ()],
        tool_choice=chosen if body.tool_choice else None,
        parallel_tool_calls=False if choice.disable_parallel_tool_use else None,
    )


def _tool(tool: _MessagesTool) -> Json:
    if tool.type not in (None, "custom"):
        raise unsupported_type("tools", "a tool", tool.type, "one with an input_schema")
    if tool.defer_loading:
        raise unsupported("tools.defer_loading", "there is no tool search, so the model sees every tool")
    examples = [f"Example input: {msgspec.json.encode(each).decode()}" for each in tool.input_examples or ()]
    description = "\n".join(filter(None, [tool.description, *examples])) or None
    schema = needed(tool.input_schema, "a tool", "input_schema", "tools")
    return chat.function_tool(needed(tool.name, "a tool", "name", "tools"), description, schema, tool.strict)


def _thinking(body: _MessagesBody) -> Json:
    effort = body.output_config.effort if body.output_config else None
    match body.thinking:
        case _ThinkingOptions("disabled"):
            return {"reasoning_effort": "none"}
        case _ThinkingOptions("enabled", budget):  # vLLM reads the first name of a budget, and llama.cpp the second
            effort = effort or "medium"
            return chat.without_nulls(
                reasoning_effort=effort, thinking_token_budget=budget, thinking_budget_tokens=budget
            )
    return chat.without_nulls(reasoning_effort=effort)


def _settings(body: _MessagesBody) -> Json:
    form = (body.output_config and body.output_config.format) or body.output_format
    schema = {"name": "answer", "schema": form.schema, "strict": True} if form else None
    return chat.without_nulls(
        max_tokens=body.max_tokens,
        stop=body.stop_sequences or None,
        response_format=schema and {"type": "json_schema", "json_schema": schema},
        user=body.metadata.user_id if body.metadata else None,
    )
