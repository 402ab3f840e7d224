import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from intent.files.documents import read_cluster, read_intents
from intent.files.json_schema import file_schema, intent_schema
from intent.schema import Intent

EXAMPLES = Path(__file__).parents[3] / "examples"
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
        ("Intent", {"window": 60}),
        ("Intent", {"days": ["mno"]}),
        ("Cluster", {"priority": "high"}),
        ("Cluster", {"workers": [{"name": "a", "deviceTier": 1000}]}),
        ("Cluster", {"workers": [{"name": "a", "device": "gpu"}]}),
    ],
)
def test_a_slip_is_marked(kind, spec):
    assert not VALIDATOR.is_valid({"apiVersion": "setpoint/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec})


def test_what_a_file_writes_with_units_or_in_short_is_valid():
    external = {"name": "b", "engine": "vllm", "url": "http://127.0.0.1:8000"}
    workers = [{"name": "a", "deviceTier": "2GiB", "maxHostTier": "1GB", "maxDiskTier": "0B", "device": "cuda:1"}]
    for ports in (5600, "5600-5610", [5600, "5700-5710"]):
        spec = {"workers": [*workers, external | {"kvPorts": ports}], "replicas": {"both": {"max": 2}}}
        document = {"apiVersion": "setpoint/v1", "kind": "Cluster", "spec": spec}
        assert read_cluster(json.dumps(document).encode(), "f").workers[0].device_tier_bytes == 2**31
        VALIDATOR.validate(document)


def parts(schema):
    if isinstance(schema, dict):
        yield schema
    if isinstance(schema, dict | list):
        for inner in schema.values() if isinstance(schema, dict) else schema:
            yield from parts(inner)


def test_an_editor_is_offered_only_valid_defaults_and_needs_no_reference():
    found = list(parts(file_schema()))
    offered = [part for part in found if "default" in part]
    assert offered and all(Draft7Validator(part).is_valid(part["default"]) for part in offered)
    assert not any("$ref" in part for part in found)
