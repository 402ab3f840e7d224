"""The form of a request's answer: the grammar that the worker enforces, and the reader of what it then writes."""

from collections.abc import Mapping
from typing import NamedTuple

from engine.gateway.api.tools import Toolset
from engine.gateway.output.formats import Format
from engine.gateway.output.grammars import Thought, answer_grammar, constrains
from engine.gateway.output.schemas import Schema, has_sets, without_repeats
from engine.gateway.output.text import Call, ContentOnly, Delta, Reader, joined
from engine.gateway.output.thinking import Shown, ThinkingReader
from engine.gateway.output.toolcalls import ForcedCall, OptionalCalls
from engine.gateway.output.vocabulary import Vocabulary


class AnswerForm(NamedTuple):
    content: Format | None
    tools: Toolset = Toolset()
    thought: Thought = "none"
    thought_shown: Shown = "apart"

    def grammar(self, vocabulary: Vocabulary) -> str | None:
        if not constrains(self.tools, self.content):
            return None
        return answer_grammar(vocabulary, self.tools, self.content, self.thought)

    def sets(self) -> dict[str | None, Schema]:
        """The enforced schemas that have `uniqueItems`: by their function's name, and the content's under None."""
        if not constrains(self.tools, self.content):
            return {}
        schemas: dict[str | None, Schema] = {each.name: each.parameters or {} for each in self.tools.callable}
        schemas[None] = self.content.schema if self.content else {}
        return {name: schema for name, schema in schemas.items() if has_sets(schema)}

    def reader(self, sets: Mapping[str | None, Schema]) -> Reader:
        """A new one, for one choice."""
        tools = self.tools
        reader: Reader = ContentOnly()
        if tools.forced:
            reader = ForcedCall()
        elif tools.callable:
            names = {function.name for function in tools.callable}
            reader = OptionalCalls(names, tools.parallel, constrains(tools, self.content))
        if sets:
            reader = _WithoutRepeats(reader, sets)
        if self.thought != "none":
            reader = ThinkingReader(reader, self.thought == "begun", self.thought_shown)
        return reader


class _WithoutRepeats:
    """Holds back the calls, and content that has sets, until they are whole."""

    def __init__(self, reader: Reader, sets: Mapping[str | None, Schema]) -> None:
        self._reader, self._sets = reader, sets
        self._held: list[Delta] = []

    def feed(self, text: str, last: bool) -> Delta:
        delta = self._reader.feed(text, last)
        passed = "" if None in self._sets else delta.content
        self._held.append(delta._replace(content="") if passed else delta)
        if not last:
            return Delta(passed)
        whole = joined(self._held)
        calls = [Call(name, self._unique(name, arguments)) for name, arguments in whole.calls]
        return Delta(passed or self._unique(None, whole.content), calls)

    def _unique(self, name: str | None, text: str) -> str:
        return without_repeats(text, self._sets[name]) if name in self._sets else text
