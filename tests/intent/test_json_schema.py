from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from intent.files.documents import read_intents
from intent.files.json_schema import file_schema, intent_schema
from intent.schema import Intent

EXAMPLES = Path(__file__).parents[2] / "examples"
VALIDATOR = Draft7Validator(file_schema())


def test_it_is_a_schema_and_knows_every_key_of_an_intent():
    Draft7Validator.check_schema(file_schema())
    keys = {field.alias for field in Intent.model_fields.values()} - {"name"}
    assert intent_schema()["properties"]["spec"]["properties"].keys() == keys


@pytest.mark.parametrize("path", sorted([*EXAMPLES.glob("intents*"), *EXAMPLES.glob("cluster*")]), ids=lambda p: p.name)
def test_the_examples_and_what_get_prints_of_them_are_valid(path):
    printed = [each.document() for each in read_intents(path.read_bytes(), "f")] if "intents" in path.name else []
    for document in (*YAML(typ="safe").load_all(path), *printed):
        VALIDATOR.validate(document)


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("Intent", {"objetives": []}),
        ("Intent", {"priority": "hihg"}),
        ("Intent", {"objectives": ["tfft <= 1s"]}),
        ("Intent", {"objectives": ["error_rate p95 <= 1%"]}),
        ("Intent", {"match": {"port": 70000}}),
        ("Cluster", {"links": [{"name": "kv", "interface": "eth1"}]}),
        ("Cluster", {"priority": "high"}),
    ],
)
def test_a_slip_is_marked(kind, spec):
    assert not VALIDATOR.is_valid({"apiVersion": "setpoint/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec})
