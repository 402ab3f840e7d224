"""What a request's output must look like: the grammar that the worker enforces, and the parser of its text."""

from collections.abc import Mapping
from typing import NamedTuple

from engine.gateway.api.tools import Toolset
from engine.gateway.output.formats import OutputFormat
from engine.gateway.output.grammars import ReasoningMode, constrains, output_grammar
from engine.gateway.output.reasoning import ReasoningParser, ReasoningPlacement
from engine.gateway.output.schemas import Schema, has_unique_items, without_repeats
from engine.gateway.output.text import Delta, OutputParser, PlainTextParser, ToolCallDelta, joined
from engine.gateway.output.toolcalls import AutoToolCallParser, ForcedToolCallParser
from engine.gateway.output.vocabulary import Vocabulary


class OutputSpec(NamedTuple):
    content: OutputFormat | None
    tools: Toolset = Toolset()
    reasoning: ReasoningMode = "none"
    reasoning_placement: ReasoningPlacement = "apart"

    def grammar(self, vocabulary: Vocabulary) -> str | None:
        if not constrains(self.tools, self.content):
            return None
        return output_grammar(vocabulary, self.tools, self.content, self.reasoning)

    def unique_schemas(self) -> dict[str | None, Schema]:
        """The enforced schemas that have `uniqueItems`: by their function's name, and the content's under None."""
        if not constrains(self.tools, self.content):
            return {}
        schemas: dict[str | None, Schema] = {each.name: each.parameters or {} for each in self.tools.callable}
        schemas[None] = self.content.schema if self.content else {}
        return {name: schema for name, schema in schemas.items() if has_unique_items(schema)}

    def parser(self, unique_schemas: Mapping[str | None, Schema]) -> OutputParser:
        """A new parser, for one choice."""
        tools = self.tools
        parser: OutputParser = PlainTextParser()
        if tools.forced:
            parser = ForcedToolCallParser()
        elif tools.callable:
            names = {function.name for function in tools.callable}
            parser = AutoToolCallParser(names, tools.parallel, constrains(tools, self.content))
        if unique_schemas:
            parser = _WithoutRepeats(parser, unique_schemas)
        if self.reasoning != "none":
            parser = ReasoningParser(parser, self.reasoning == "begun", self.reasoning_placement)
        return parser


class _WithoutRepeats:
    """Holds back the calls, and content with `uniqueItems`, until they are whole."""

    def __init__(self, parser: OutputParser, unique_schemas: Mapping[str | None, Schema]) -> None:
        self._parser, self._unique_schemas = parser, unique_schemas
        self._held: list[Delta] = []

    def feed(self, text: str, last: bool) -> Delta:
        delta = self._parser.feed(text, last)
        passed = "" if None in self._unique_schemas else delta.content
        self._held.append(delta._replace(content="") if passed else delta)
        if not last:
            return Delta(passed)
        whole = joined(self._held)
        calls = [ToolCallDelta(name, self._unique(name, arguments)) for name, arguments in whole.calls]
        return Delta(passed or self._unique(None, whole.content), calls)

    def _unique(self, name: str | None, text: str) -> str:
        return without_repeats(text, self._unique_schemas[name]) if name in self._unique_schemas else text
