"""Turns a conversation into the text that the model was trained on."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.meta
import msgspec
from jinja2.sandbox import ImmutableSandboxedEnvironment

from engine.gateway.bodies import ChatBody, Message, ToolCall, read_body
from engine.gateway.errors import ApiError, invalid
from engine.gateway.toolcalls import CLOSE, OPEN

Turn = dict[str, Any]

_TOOLS_NOTE = (
    "You can call these functions:\n{tools}\n\n"
    f'To call one, answer with {OPEN}{{{{"name": "its name", "arguments": {{{{its arguments}}}}}}}}{CLOSE}'
)


class ChatTemplate:
    """A model's template. It came with the download, so it runs in a sandbox."""

    def __init__(self, source: str, special_tokens: Mapping[str, str], defuse: Callable[[str], str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
        self._template = environment.from_string(source)
        self._knows_tools = "tools" in jinja2.meta.find_undeclared_variables(environment.parse(source))
        self._special_tokens = dict(special_tokens)
        self._defuse = defuse

    def render(self, body: ChatBody) -> str:
        turns = [_turn(message) for message in body.messages]
        tools = msgspec.to_builtins(body.tools) if body.tools and body.tool_choice != "none" else None
        if not self._knows_tools:
            turns, tools = _spelled_out(turns, tools), None
        # A message that spells a special token must not be able to end its turn and speak as another role.
        given = self._defused({**(body.chat_template_kwargs or {}), "messages": turns, "tools": tools})
        try:
            return self._template.render({**given, **self._special_tokens, "add_generation_prompt": True})
        except (jinja2.TemplateError, TypeError, ValueError, LookupError) as error:
            raise invalid(f"the model's chat template refuses these messages: {error}", "messages") from None

    def _defused(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._defuse(value)
        if isinstance(value, dict):
            return {self._defuse(key): self._defused(item) for key, item in value.items()}
        return [self._defused(item) for item in value] if isinstance(value, list) else value


def _turn(message: Message) -> Turn:
    turn: Turn = {"role": "system" if message.role == "developer" else message.role, "content": _content(message)}
    if message.name:
        turn["name"] = message.name
    if message.tool_call_id:
        turn["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        turn["tool_calls"] = [_call(call) for call in message.tool_calls]
    return turn


def _content(message: Message) -> str:
    if message.content is None and message.role != "assistant":
        raise invalid(f"a {message.role} message needs content", "messages")
    if not isinstance(message.content, list):
        return message.content or ""
    for part in message.content:
        if part.type != "text" or part.text is None:
            raise invalid(f"a content part must have type text and a text, but one has type {part.type!r}", "messages")
    return "\n".join(part.text or "" for part in message.content)


def _call(call: ToolCall) -> dict[str, Any]:
    """Templates expect the arguments as an object, while the API carries them as JSON text."""
    arguments = call.function.arguments
    if isinstance(arguments, str):
        try:
            arguments = read_body((arguments or "{}").encode(), dict[str, Any], "their text")
        except ApiError as error:
            raise invalid(f"the arguments of a tool call must be a JSON object ({error})", "messages") from None
    return {"id": call.id, "type": "function", "function": {"name": call.function.name, "arguments": arguments}}


def _spelled_out(turns: list[Turn], tools: list[dict[str, Any]] | None) -> list[Turn]:
    """The same conversation for a template that knows no tools: they, their calls and their results as text."""
    plain: list[Turn] = []
    after_result = False
    for turn in turns:
        calls = [OPEN + _to_json(call["function"]) + CLOSE for call in turn.get("tool_calls", ())]
        role, content = turn["role"], "\n".join(filter(None, [turn["content"], *calls]))
        if role == "tool":
            role, content = "user", f"<tool_response>{content}</tool_response>"
        if after_result and role == "user":  # some templates insist that roles alternate
            plain[-1]["content"] += "\n" + content
        else:
            plain.append({**turn, "role": role, "content": content})
            plain[-1].pop("tool_calls", None)
        after_result = turn["role"] == "tool"
    if tools:
        note = _TOOLS_NOTE.format(tools="\n".join(_to_json(tool["function"]) for tool in tools))
        if plain[0]["role"] == "system":
            plain[0]["content"] += "\n\n" + note
        else:
            plain.insert(0, {"role": "system", "content": note})
    return plain


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML and sorts keys, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
