"""The JSON schema that a request's output must obey: from `response_format`, or from a forced tool choice."""

import json
from typing import Any

from llguidance import LLMatcher

from engine.gateway import limits
from engine.gateway.bodies import Body, ChatBody, Function, Tool
from engine.gateway.errors import invalid

_NO_PARAMETERS = {"properties": {}, "additionalProperties": False}


def forced_functions(body: ChatBody) -> list[Function]:
    """The functions of which the answer must call one; none if the model may choose."""
    functions = [tool.function for tool in body.tools or ()]
    if isinstance(body.tool_choice, Tool):
        name = body.tool_choice.function.name
        functions = [function for function in functions if function.name == name]
        if not functions:
            raise invalid(f"tool_choice names {name}, which is not in tools", "tool_choice")
        return functions
    if body.tool_choice == "required":
        if not functions:
            raise invalid("tool_choice is required, but there are no tools", "tool_choice")
        return functions
    return []


def output_schema(body: Body) -> str | None:
    """The schema as JSON text, known to compile."""
    if isinstance(body, ChatBody) and (functions := forced_functions(body)):
        return _checked(_call_schema(functions), "tools")
    wanted = body.response_format
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return '{"type":"object"}'
    if wanted.json_schema is None:
        raise invalid("response_format of type json_schema needs json_schema.schema", "response_format")
    return _checked(wanted.json_schema.schema, "response_format")


def _call_schema(functions: list[Function]) -> dict[str, Any]:
    """One call: {"name": ..., "arguments": {...}}, in that order."""
    definitions, calls = {}, []
    for number, function in enumerate(functions):
        home = f"#/$defs/tool{number}"
        definitions[f"tool{number}"] = {"type": "object"} | _moved(function.parameters or _NO_PARAMETERS, home)
        properties = {"name": {"const": function.name}, "arguments": {"$ref": home}}
        calls.append(
            {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
        )
    return {"anyOf": calls, "$defs": definitions}


def _moved(schema: Any, home: str) -> Any:
    """The schema with its own references pointing into its new place."""
    if isinstance(schema, list):
        return [_moved(item, home) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(value, home) for key, value in schema.items()}
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        moved["$ref"] = home + reference[1:]
    return moved


def _checked(schema: dict[str, Any], param: str) -> str:
    text = json.dumps(schema, separators=(",", ":"))
    if len(text) > limits.SCHEMA_BYTES:
        raise invalid(f"the schema in {param} has {len(text)} bytes; the limit is {limits.SCHEMA_BYTES}", param)
    try:
        failed, messages = LLMatcher.validate_grammar_with_warnings(LLMatcher.grammar_from_json_schema(text))
    except ValueError as error:
        failed, messages = True, [str(error)]
    if failed:
        raise invalid(f"the schema in {param} cannot be used: {messages[0]}", param)
    return text
