"""Turns a conversation into the text that the model was trained on."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

import jinja2
import jinja2.ext
import jinja2.meta
import jinja2.parser
import msgspec
from jinja2.sandbox import ImmutableSandboxedEnvironment

from engine.gateway.api.bodies import CalledFunction, ChatBody, Function, Message, read_body
from engine.gateway.errors import RequestError, invalid, unsupported
from engine.gateway.output.reasoning import THINK_CLOSE, THINK_OPEN
from engine.gateway.output.toolcalls import CLOSE, OPEN

Turn = dict[str, Any]

_TOOLS_NOTE = (
    "You can call these functions:\n{tools}\n\n"
    f'To call one, answer with {OPEN}{{{{"name": "its name", "arguments": {{{{its arguments}}}}}}}}{CLOSE}'
)
_END_OF_MESSAGE = "\ufdd1\ufdee"  # two Unicode noncharacters
_SHORT_ID_CHARS = 9


class RenderedPrompt(NamedTuple):
    text: str
    in_reasoning: bool  # it ends inside the model's thinking


class _GenerationTag(jinja2.ext.Extension):
    """transformers' {% generation %} marks text for training, and renders as its body."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class ChatTemplate:
    """A model's template. It came with the download, so it runs in a sandbox."""

    def __init__(self, source: str, special_tokens: Mapping[str, str], escape_special: Callable[[str], str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
        self.thinks = THINK_OPEN in source or THINK_CLOSE in source
        self._shows_calls = "tool_calls" in source
        self._template = environment.from_string(source)
        self._variables = jinja2.meta.find_undeclared_variables(environment.parse(source))
        self._special_tokens = dict(special_tokens)
        self._escape = escape_special

    def render(self, body: ChatBody, functions: Sequence[Function]) -> RenderedPrompt:
        turns = _turns(body.messages)
        tools = [{"type": "function", "function": msgspec.to_builtins(each)} for each in functions] or None
        if "tools" not in self._variables:
            turns, tools = _spelled_out(turns, tools), None
        elif not self._shows_calls:  # SmolLM3's lists the tools, and expects earlier calls in the content
            turns = [_with_calls_as_text(turn) for turn in turns]
        variables = {"documents": None, **self._effort(body), **(body.chat_template_kwargs or {}), "tools": tools}
        if body.continue_final_message:
            return self._continued(turns, variables)
        adds_header = variables.get("add_generation_prompt", body.add_generation_prompt) is not False
        text = self._render(turns, variables | {"add_generation_prompt": adds_header})
        return RenderedPrompt(text, adds_header and text.rstrip().endswith(THINK_OPEN))

    def _effort(self, body: ChatBody) -> dict[str, object]:
        if (effort := body.reasoning_effort) is None or (effort == "none" and not self.thinks):
            return {}
        variables: dict[str, object] = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        if not variables.keys() & self._variables:
            param = "thinking" if body.thinking else "reasoning_effort"
            raise unsupported(param, "this model's chat template has no setting for its thinking")
        return variables

    def _continued(self, turns: list[Turn], variables: dict[str, Any]) -> RenderedPrompt:
        """The text up to the end of the last message. A template that trims messages trims this one too."""
        said = turns[-1]["content"]
        marked = [*turns[:-1], turns[-1] | {"content": f"{said}{_END_OF_MESSAGE} "}]
        text, found, rest = self._render(marked, variables | {"add_generation_prompt": False}).rpartition(
            _END_OF_MESSAGE
        )
        if not found:
            raise invalid("the model's chat template leaves out the last message", "continue_final_message")
        in_reasoning = said.lstrip().startswith(THINK_OPEN) and THINK_CLOSE not in said
        return RenderedPrompt(text if rest.startswith(" ") else text.rstrip(), in_reasoning)

    def _render(self, turns: list[Turn], variables: dict[str, Any]) -> str:
        """If the template refuses a history with calls, it gets them again in the form that every template takes."""
        try:
            return self._render_as_given(turns, variables)
        except RequestError:
            if not any("tool_calls" in turn or "tool_call_id" in turn for turn in turns):
                raise
        return self._render_as_given([_in_strictest_form(turn) for turn in turns], variables)

    def _render_as_given(self, turns: list[Turn], variables: dict[str, Any]) -> str:
        # A message that spells a special token must not be able to end its turn and speak as another role.
        given = self._escaped(variables | {"messages": turns})
        try:
            return self._template.render(given | self._special_tokens)
        except (jinja2.TemplateError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise invalid(f"the model's chat template refuses these messages: {error}", "messages") from None

    def _escaped(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._escape(value)
        if isinstance(value, dict):
            return {self._escape(key): self._escaped(item) for key, item in value.items()}
        return [self._escaped(item) for item in value] if isinstance(value, list) else value


def _turns(messages: list[Message]) -> list[Turn]:
    """The older `function_call` and role `function` become a tool call and its result, with an id that links them."""
    turns, function_id = [], "function0"
    for number, message in enumerate(messages):
        turn = _turn(message)
        if message.function_call:
            function_id = f"function{number}"
            turn["tool_calls"] = [_call(function_id, message.function_call)]
        if message.role == "function":
            turn |= {"role": "tool", "tool_call_id": function_id}
        turns.append(turn)
    return turns


def _turn(message: Message) -> Turn:
    turn: Turn = {"role": "system" if message.role == "developer" else message.role, "content": _content(message)}
    if message.name:
        turn["name"] = message.name
    if message.tool_call_id:
        turn["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        turn["tool_calls"] = [_call(call.id, call.function) for call in message.tool_calls]
    if thought := message.reasoning_content or message.reasoning:
        turn |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), thought)  # templates differ
    return turn


def _content(message: Message) -> str:
    if message.content is None and message.role not in ("assistant", "function"):
        raise invalid(f"a {message.role} message needs content", "messages")
    if not isinstance(message.content, list):
        return message.content or ""
    for part in message.content:
        if part.type != "text" or part.text is None:
            raise invalid(f"a content part must have type text and a text, but one has type {part.type!r}", "messages")
    return "\n".join(part.text or "" for part in message.content)


def _call(call_id: str | None, function: CalledFunction) -> dict[str, Any]:
    """Templates expect the arguments as an object. Those that are none, as when a call was cut short, stay text."""
    arguments = function.arguments
    if isinstance(arguments, str):
        with suppress(RequestError):
            arguments = read_body((arguments or "{}").encode(), dict[str, Any])
    return {"id": call_id, "type": "function", "function": {"name": function.name, "arguments": arguments}}


def _in_strictest_form(turn: Turn) -> Turn:
    """Mistral's templates want ids of nine letters or digits, and Qwen3-Coder's wants arguments to be an object."""
    if turn["role"] == "tool":
        return turn | {"tool_call_id": _short_id(turn.get("tool_call_id"))}
    calls = []
    for call in turn.get("tool_calls", ()):
        function = call["function"]
        if isinstance(function["arguments"], str):
            function = function | {"arguments": {"invalid_json": function["arguments"]}}
        calls.append(call | {"id": _short_id(call["id"]), "function": function})
    return turn | {"tool_calls": calls} if calls else turn


def _short_id(call_id: str | None) -> str:
    return hashlib.sha256((call_id or "").encode()).hexdigest()[:_SHORT_ID_CHARS]


def _with_calls_as_text(turn: Turn) -> Turn:
    calls = [OPEN + _to_json(call["function"]) + CLOSE for call in turn.get("tool_calls", ())]
    rest = {key: value for key, value in turn.items() if key != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, [turn["content"], *calls]))}


def _spelled_out(turns: list[Turn], tools: list[dict[str, Any]] | None) -> list[Turn]:
    """The same conversation for a template that knows no tools: they, their calls and their results as text."""
    plain: list[Turn] = []
    after_result = False
    for turn in map(_with_calls_as_text, turns):
        role, content = turn["role"], turn["content"]
        if role == "tool":
            role, content = "user", f"<tool_response>{content}</tool_response>"
        if after_result and role == "user":  # some templates insist that roles alternate
            plain[-1]["content"] += "\n" + content
        else:
            plain.append({**turn, "role": role, "content": content})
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
