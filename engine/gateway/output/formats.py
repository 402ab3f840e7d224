"""The format that a request sets for its content, in any of the peers' spellings, as a grammar for llguidance."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from llguidance import LLMatcher, grammar_from

from engine.gateway import limits
from engine.gateway.api.bodies import Body, read_body
from engine.gateway.errors import RequestError, invalid
from engine.gateway.output.schemas import Schema, enforceable

Kind = Literal["schema", "regex", "choice", "grammar"]
ANY_OBJECT = {"type": "object"}
# Given free whitespace, a small model can spend all of its tokens on it.
_FIXED_WHITESPACE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class OutputFormat(NamedTuple):
    param: str  # the field that asked for it
    kind: Kind
    source: Any

    @property
    def schema(self) -> Schema:
        """Empty for the other kinds."""
        return self.source if self.kind == "schema" else {}

    def grammar(self) -> dict[str, Any]:
        """An entry of llguidance's `grammars`, known to compile. Raises a RequestError."""
        where = f"the {self.kind} in {self.param}"
        if (size := len(json.dumps(self.source, separators=(",", ":")))) > limits.SCHEMA_BYTES:
            raise invalid(f"{where} has {size} bytes; the limit is {limits.SCHEMA_BYTES}", self.param)
        try:
            entry = self._entry()
            failed, messages = LLMatcher.validate_grammar_with_warnings(json.dumps({"grammars": [entry]}))
        except ValueError as error:
            failed, messages = True, [str(error)]
        if failed:
            raise invalid(f"{where} cannot be used: {messages[0]}", self.param, "unsupported_value")
        return entry

    def _entry(self) -> dict[str, Any]:
        match self.kind:
            case "schema":
                return {"json_schema": enforceable(self.source) | {"x-guidance": _FIXED_WHITESPACE}}
            case "regex":
                return dict(json.loads(grammar_from("regex", self.source))["grammars"][0])
            case "choice":
                return {"lark_grammar": "start: CHOICE\nCHOICE: " + " | ".join(map(json.dumps, self.source))}
            case "grammar":
                return {"lark_grammar": grammar_from("grammar", self.source)}


def content_format(body: Body) -> OutputFormat | None:
    """Raises a RequestError if the request sets two that differ."""
    formats = [_decoded(each) for each in _spellings(body) if each.source not in (None, "")]
    if any(each.kind == "schema" and each.source != ANY_OBJECT for each in formats):
        formats = [each for each in formats if each.source != ANY_OBJECT]  # clients send JSON mode beside a schema
    for other in formats[1:]:
        if (other.kind, other.source) != (formats[0].kind, formats[0].source):
            raise invalid(f"{formats[0].param} and {other.param} set two formats; give one", other.param)
    return formats[0] if formats else None


def _spellings(body: Body) -> Iterator[OutputFormat]:
    if (wanted := body.response_format) and wanted.type != "text":
        schema = wanted.json_schema.schema if wanted.json_schema else wanted.schema
        if schema is None and wanted.type == "json_schema":
            raise invalid("response_format of type json_schema needs json_schema.schema", "response_format")
        yield OutputFormat("response_format", "schema", ANY_OBJECT if schema is None else schema)
    if outputs := body.structured_outputs:
        yield OutputFormat("structured_outputs", "schema", outputs.json)
        yield OutputFormat("structured_outputs", "schema", ANY_OBJECT if outputs.json_object else None)
        yield OutputFormat("structured_outputs", "regex", outputs.regex)
        yield OutputFormat("structured_outputs", "choice", outputs.choice)
        yield OutputFormat("structured_outputs", "grammar", outputs.grammar)
    yield from (OutputFormat(name, "schema", getattr(body, name)) for name in ("guided_json", "json_schema"))
    yield from (OutputFormat(name, "regex", getattr(body, name)) for name in ("guided_regex", "regex"))
    yield OutputFormat("guided_choice", "choice", body.guided_choice)
    yield from (OutputFormat(name, "grammar", getattr(body, name)) for name in ("guided_grammar", "grammar", "ebnf"))


def _decoded(given: OutputFormat) -> OutputFormat:
    if given.kind != "schema" or not isinstance(given.source, str):
        return given
    try:
        return given._replace(source=read_body(given.source.encode(), dict[str, Any], "its text"))
    except RequestError as error:
        raise invalid(f"the schema in {given.param} must be a JSON object ({error})", given.param) from None
