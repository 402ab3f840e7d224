"""A JSON Schema of intent and cluster files, for editors. pydantic makes it from the models.

It describes the plain spelling. The reader accepts more, and also checks what a schema cannot, such as units.
"""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from intent.cluster.schema import Cluster
from intent.objective import Objective
from intent.schema import Intent
from intent.vocabulary import API_VERSION, LATENCY_METRICS, METRICS

Schema = dict[str, Any]

_LATENCIES = "|".join(metric for metric in METRICS if metric in LATENCY_METRICS)
_OTHER_METRICS = "|".join(metric for metric in METRICS if metric not in LATENCY_METRICS)
_OBJECTIVE_AS_TEXT = {
    "description": "METRIC [STATISTIC] <= VALUE, or >= VALUE.",
    "type": "string",
    "pattern": rf"^(({_LATENCIES})( (mean|p[0-9]{{1,3}}(\.[0-9]+)?))?|{_OTHER_METRICS}) ?[<>]=? ?\$?[0-9.][ -~]*$",
    "examples": ["ttft p95 <= 800ms", "quality_loss <= 2%", "bandwidth >= 100Mbit/s"],
}


class _ForFiles(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        mapping = super().model_schema(schema)
        return {"anyOf": [_OBJECTIVE_AS_TEXT, mapping]} if schema["cls"] is Objective else mapping

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        """Only a word or a flag is shown. Other defaults are held in base units, and a file must state its unit."""
        if isinstance(schema.get("default"), str | bool):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def file_schema() -> Schema:
    kinds = {"Intent": intent_schema(), "Cluster": cluster_schema()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Setpoint intent or cluster",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": list(kinds)}},
        "allOf": [{"if": {"properties": {"kind": {"const": kind}}}, "then": schema} for kind, schema in kinds.items()],
    }


def intent_schema() -> Schema:
    spec = _schema_of(Intent)
    name = spec["properties"].pop("name")  # a file has it under metadata
    document = _document("Intent", name, spec | {"required": [], "minProperties": 1})
    document["required"].append("metadata")
    document["properties"]["metadata"]["required"] = ["name"]
    example = {"apiVersion": API_VERSION, "kind": "Intent", "metadata": {"name": "chat"}}
    return document | {"examples": [example | {"spec": {"priority": "high", "objectives": ["ttft p95 <= 800ms"]}}]}


def cluster_schema() -> Schema:
    return _document("Cluster", {"type": "string"}, _schema_of(Cluster))


def _document(kind: str, name: Schema, spec: Schema) -> Schema:
    closed, unused = {"type": "object", "additionalProperties": False}, {"description": "Accepted, and not stored."}
    metadata = closed | {"properties": {"name": name, "labels": unused, "annotations": unused}}
    properties = {"apiVersion": {"const": API_VERSION}, "kind": {"const": kind}, "metadata": metadata, "spec": spec}
    return closed | {"required": ["apiVersion", "kind", "spec"], "properties": properties}


def _schema_of(model: type[BaseModel]) -> Schema:
    """With no `$ref`, so that it can be placed inside another schema or an OpenAPI document."""
    schema = model.model_json_schema(ref_template="{model}", schema_generator=_ForFiles)
    definitions = schema.pop("$defs")

    def inlined(part: Any) -> Any:
        if isinstance(part, list):
            return [inlined(each) for each in part]
        if not isinstance(part, dict):
            return part
        whole = definitions.get(part.get("$ref"), {}) | part
        return {key: inlined(value) for key, value in whole.items() if key != "$ref"}

    return dict(inlined(schema))
