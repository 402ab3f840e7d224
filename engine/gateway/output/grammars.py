"""The grammar of a whole answer: the model's thinking, and then tool calls or content.

It is written in llguidance's Lark, and refers to the grammars of the content and of each function's arguments.
llguidance's lexer is greedy and never goes back, but a `lazy` rule ends as soon as it matches. So a lazy rule is how
free text gives way to a call.
"""

import json
from typing import Any, Literal

from engine.gateway import limits
from engine.gateway.api.bodies import Function
from engine.gateway.api.tools import Toolset
from engine.gateway.errors import RequestError, invalid
from engine.gateway.output.formats import ANY_OBJECT, OutputFormat
from engine.gateway.output.reasoning import THINK_CLOSE, THINK_OPEN
from engine.gateway.output.toolcalls import CLOSE, OPEN, call_head
from engine.gateway.output.vocabulary import Vocabulary

ReasoningMode = Literal["none", "optional", "begun"]  # begun: by the prompt

_NO_PARAMETERS: dict[str, Any] = {"properties": {}}
_CALL_OPENERS = ("<|python_tag|>", "[TOOL_CALLS]")  # special tokens before the bare calls of Llama and Mistral
_ANY = "/(?s:.*)/"
_GAP = r"/\n{1,2}/?"


def constrains(tools: Toolset, content: OutputFormat | None) -> bool:
    return bool(content or tools.forced or any(function.strict for function in tools.callable))


def output_grammar(
    vocabulary: Vocabulary, tools: Toolset, content: OutputFormat | None, reasoning: ReasoningMode
) -> str:
    """For a request that `constrains`. Raises a RequestError."""
    lark = _Lark(vocabulary)
    for number, function in enumerate(tools.callable):
        lark.parts[f"arguments{number}"] = _arguments(function, tools)
    if tools.forced:
        answer = f"{_GAP} " * (reasoning != "none") + _call(lark, tools, native=False)
    elif content:
        lark.parts["content"] = content.grammar()
        calls = f" | {_calls_alone(lark, tools)}" if tools.callable else ""
        answer = f"{_GAP} " * (reasoning != "none") + f"(@content{calls})"
    else:
        answer = _calls_in_text(lark, tools)
    text = lark.finish(f"{_reasoning(lark, reasoning)} {answer}")
    if len(text) > limits.GRAMMAR_BYTES:
        raise invalid(f"the schemas have {len(text)} bytes together; the limit is {limits.GRAMMAR_BYTES}", tools.param)
    return text


class _Lark:
    """Collects rules. A marker such as <think> is one token for some models, and plain text for others."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.parts: dict[str, dict[str, Any]] = {}
        self._vocabulary = vocabulary
        self._rules: list[str] = []

    def rule(self, body: str, lazy: bool = False) -> str:
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name}{'[lazy]' * lazy}: {body}")
        return name

    def token(self, marker: str) -> str | None:
        token = self._vocabulary.added_token(marker)
        return None if token is None else f"<[{token}]>"

    def marker(self, marker: str) -> str:
        return self.token(marker) or self.rule(json.dumps(marker), lazy=True)

    def text_through(self, marker: str) -> str:
        spelt = self.rule(f"{_ANY} {json.dumps(marker)}", lazy=True)
        token = self.token(marker)
        return f"({spelt} | {_ANY} {token})" if token else spelt

    def finish(self, start: str) -> str:
        main = {"lark_grammar": "\n".join([f"start: {start}", *self._rules])}
        return json.dumps({"grammars": [main, *(part | {"name": name} for name, part in self.parts.items())]})


def _arguments(function: Function, tools: Toolset) -> dict[str, Any]:
    try:
        return OutputFormat(tools.param, "schema", ANY_OBJECT | (function.parameters or _NO_PARAMETERS)).grammar()
    except RequestError as error:
        if tools.forced or function.strict:
            raise invalid(f"function {function.name}: {error}", error.param, error.code) from None
        return OutputFormat(tools.param, "schema", ANY_OBJECT).grammar()  # nothing was promised about these


def _reasoning(lark: _Lark, reasoning: ReasoningMode) -> str:
    if reasoning == "none":
        return ""
    rest = lark.text_through(THINK_CLOSE)
    if tags := " | ".join(filter(None, map(lark.token, (OPEN, CLOSE)))):  # text matches no such token
        rest = f"({_ANY} ({tags}))* {rest}"
    return rest if reasoning == "begun" else f"({lark.marker(THINK_OPEN)} {rest})?"


def _call(lark: _Lark, tools: Toolset, native: bool) -> str:
    """One call, cut into the same lexemes as JSON content, so that the two can begin alike.

    `native` also allows Llama's way to write it.
    """
    kind = "(" + _lexemes('"type"', ": ", '"function"', ", ") + ")?" if native else ""
    key = " | ".join(map(_lexemes, ['"arguments"', '"parameters"'] if native else ['"arguments"']))
    functions = " | ".join(
        f'{_lexemes(json.dumps(function.name), ", ")} ({key}) ": " @arguments{number}'
        for number, function in enumerate(tools.callable)
    )
    name = _lexemes('"name"', ": ")
    return lark.rule(f'"{{" {kind} {name} ({functions}) "}}"')


def _lexemes(*texts: str) -> str:
    return " ".join(map(json.dumps, texts))


def _calls_alone(lark: _Lark, tools: Toolset) -> str:
    call = _call(lark, tools, native=True)
    tagged = lark.rule(f"{lark.marker(OPEN)} {_GAP} {call} {_GAP} {lark.marker(CLOSE)}")
    more = f"({_GAP} {tagged})*" if tools.parallel else ""
    return " | ".join([f"{tagged} {more}", f"{call} {_more_bare(call, tools)}", *_opened(lark, call, tools)])


def _calls_in_text(lark: _Lark, tools: Toolset) -> str:
    call = _call(lark, tools, native=True)
    tagged = lark.rule(f"{lark.text_through(OPEN)} {_GAP} {call} {_GAP} {lark.marker(CLOSE)}")
    heads = [lark.rule(rf"/\s*\[?\s*{call_head(each.name.replace('.', '[.]'))}/", lazy=True) for each in tools.callable]
    first = " | ".join(f'{head} " "? @arguments{number} "}}"' for number, head in enumerate(heads))
    bare = f'({first}) {_more_bare(call, tools)} "]"?'
    return lark.rule(" | ".join([f"{tagged}* {_ANY}", bare, *_opened(lark, call, tools)]))


def _opened(lark: _Lark, call: str, tools: Toolset) -> list[str]:
    calls = f"{call} {_more_bare(call, tools)}"
    return [f'{token} ({calls} | "[" {calls} "]")' for token in map(lark.token, _CALL_OPENERS) if token]


def _more_bare(call: str, tools: Toolset) -> str:
    return f'((", " | "; ") {call})*' if tools.parallel else ""
