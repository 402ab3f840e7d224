import enum
import json
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import UUID4, BaseModel, Field, TypeAdapter

from engine.gateway.output.schemas import enforceable, without_repeats

AGE = {"type": "object", "properties": {"b": {"type": "integer"}, "a": {"enum": ["é"]}}, "required": ["b", "a"]}
AGES = ['{"b": 1, "a": "é"}'], ['{"b": "1", "a": "é"}', '{"b": 1}', '{"b": 1, "a": "é", "c": 1}', "{}"]
OBJECTS = ['{"any": [1]}', "{}"], ["[]", "yes"]
DIGITS = ["12/3"], ["12/", "12/34", "x12/3"]
GBNF = 'root ::= [0-9]+ "/" digit\ndigit ::= [0-9]'
CHOICES = ["yes", 'a "b" 🦜', "yes, sir", ""], ["no", "ye"]


def response_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}


async def test_each_spelling_of_a_format_is_enforced(rig):
    rig.says("a")
    for fields, (right, wrong) in [
        (response_format(AGE), AGES),
        ({"response_format": {"type": "json_object", "schema": AGE}}, AGES),
        ({"response_format": {"type": "json_object"}, "guided_json": AGE}, AGES),
        ({"guided_json": json.dumps(AGE)}, AGES),
        ({"json_schema": AGE}, AGES),
        ({"structured_outputs": {"json": AGE}}, AGES),
        ({"response_format": {"type": "json_object"}}, OBJECTS),
        ({"structured_outputs": {"json_object": True}}, OBJECTS),
        ({"guided_regex": r"\d+/\d"}, DIGITS),
        ({"regex": r"^\d+/\d$"}, DIGITS),
        ({"structured_outputs": {"regex": r"\d+/\d"}}, DIGITS),
        ({"grammar": GBNF}, DIGITS),
        ({"ebnf": GBNF}, DIGITS),
        ({"guided_grammar": 'start: /[0-9]+/ "/" /[0-9]/'}, DIGITS),
        ({"structured_outputs": {"grammar": GBNF}}, DIGITS),
        ({"guided_choice": CHOICES[0]}, CHOICES),
        ({"structured_outputs": {"choice": CHOICES[0]}}, CHOICES),
    ]:
        response = await rig.post(**fields)
        assert response.status == 200, await response.text()
        assert list(filter(rig.allows, right + wrong)) == right, fields
    await rig.chat(response_format={"type": "text"})
    assert rig.worker.submits[-1].sampling.grammar is None


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    format: str
    uniqueItems: bool = False


UUID = "123e4567-e89b-42d3-a456-426614174000"
LOOKAHEAD = {"anyOf": [{"type": "number"}, {"type": "string", "pattern": "^(?!x)"}]}
HALVES = {"allOf": [{"properties": {"a": {}}, "required": ["a"]}, {"properties": {"b": {}}, "required": ["b"]}]}


async def test_the_schemas_that_pydantic_writes_allow_what_it_accepts(rig):
    rig.says("a")
    for kind, right, wrong in [
        (list[Cat], [{"kind": "cat"}], [{"kind": "cat", "invented": 1}]),
        (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog", "format": ""}, {"kind": "cat", "x": 1}),
        (Dog, {"kind": "dog", "format": "", "uniqueItems": True}, {"kind": "dog"}),
        (dict[str, int], {"any": 1}, {"any": "1"}),
        (dict[Colour, int], {"red": 1}, {"blue": 1}),
        (Path, "a/b", 1),
        (UUID4, UUID, UUID.replace("-4", "-1", 1)),
        (set[int], [1, 2], ["1"]),
        (Decimal, 1.5, None),
        (LOOKAHEAD, 1.5, "x"),
        (HALVES, {"a": 1, "b": 2}, {"a": 1}),
        ({"properties": {"a": {}}, "required": ["a", "b"]}, {"a": 1, "b": 2}, {"a": 1, "b": 2, "c": 3}),
        ({"properties": {"a": {}}, "additionalProperties": True, "type": "object"}, {"a": 1, "b": 2}, []),
    ]:
        response = await rig.post(
            **response_format(kind if isinstance(kind, dict) else TypeAdapter(kind).json_schema())
        )
        assert response.status == 200, await response.text()
        assert (rig.allows(json.dumps(right)), rig.allows(json.dumps(wrong))) == (True, False), kind


class Tagged(BaseModel):
    tags: set[str] | None
    scores: list[float]
    below: list["Tagged"] = []


@pytest.mark.parametrize("stream", [False, True])
async def test_a_set_has_no_repeats_in_content_or_in_a_call(rig, stream):
    said = '{"tags": ["é", "b", "é"], "scores": [0.10, 0.10], "below": [{"tags": ["c", "c"], "scores": []}]}'
    right = '{"tags": ["é", "b"], "scores": [0.10, 0.10], "below": [{"tags": ["c"], "scores": []}]}'
    rig.says(said)
    assert (await rig.message(stream, **response_format(Tagged.model_json_schema()))).message.content == right
    rig.says(f'{{"name": "f", "arguments": {said}}}')
    tools = [{"type": "function", "function": {"name": "f", "parameters": Tagged.model_json_schema()}}]
    choice = await rig.message(stream, tools=tools, tool_choice="required")
    assert choice.message.tool_calls[0].function.arguments == right


values = st.recursive(
    st.sampled_from([0, 1, 1.0, True, None, "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(values, max_size=5))
def test_only_what_json_schema_counts_as_a_repeat_is_taken_out(items):
    schema = {"type": "array", "uniqueItems": True}
    expected = []
    for item in items:
        if all(jsonschema.Draft202012Validator(schema).is_valid([kept, item]) for kept in expected):
            expected.append(item)
    assert without_repeats(json.dumps(items), schema) == json.dumps(expected)


def test_a_choice_among_plain_types_leaves_the_objects_closed():
    schema = {"properties": {"k": {"oneOf": [{"type": "string"}, {"type": "integer"}]}}}
    assert enforceable(schema)["additionalProperties"] is False
