"""Intent and cluster files, in YAML or JSON. Every error names the file, the line and the cause."""

import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from intent import conflicts
from intent.cluster.clients import ApiKeySpec, WebhookSpec
from intent.cluster.links import LinkSpec
from intent.cluster.models import ModelSpec
from intent.cluster.planner import PlannerSpec
from intent.cluster.replicas import Bounds, Replicas
from intent.cluster.schema import Cluster
from intent.cluster.workers import OverflowSpec, WorkerSpec
from intent.errors import InputError, errors_from, quoted, suggest
from intent.files.tree import YamlNode, read_trees
from intent.objective import Objective
from intent.schema import Intent, Match
from intent.units import plain
from intent.vocabulary import API_VERSION

MAX_INTENTS = 1000

Model = TypeVar("Model", bound=BaseModel)

_SECTIONS: dict[str, type[BaseModel]] = {
    "match": Match,
    "overflow": OverflowSpec,
    "planner": PlannerSpec,
    "replicas": Replicas,
    **dict.fromkeys(Replicas.model_fields, Bounds),
}
_LISTS: dict[str, type[BaseModel]] = {
    "objectives": Objective,
    "models": ModelSpec,
    "workers": WorkerSpec,
    "links": LinkSpec,
    "apiKeys": ApiKeySpec,
    "webhooks": WebhookSpec,
}
_LISTS_OF_NAMES = {(ApiKeySpec, "models"), (ModelSpec, "aliases"), (OverflowSpec, "classes")}
_USED_BY = {"Intent": "setpoint apply -f", "Cluster": "setpoint serve -f"}


def read_intents(data: bytes, source: str) -> list[Intent]:
    """Every intent of a file, or an error: never a part of them."""
    with errors_from(source):
        documents = documents_of(data)
        if not documents:
            raise InputError("the file holds no intent")
        if len(documents) > MAX_INTENTS:
            raise InputError(f"the file holds more than {MAX_INTENTS} intents; split it")
        intents = [_intent(document) for document in documents]
        try:
            conflicts.check(intents)
        except conflicts.Conflict as conflict:
            lines = [node.line for node, each in zip(documents, intents, strict=True) if each.name in conflict.names]
            raise InputError(conflict.cause, line=lines[-1]) from None
        return intents


def read_cluster(data: bytes, source: str, check_pin: Callable[[dict[str, Any]], None] | None = None) -> Cluster:
    """`check_pin` knows the engine's knobs, and raises a ValueError for a pin that they don't allow."""
    with errors_from(source):
        documents = documents_of(data)
        specs = [_envelope(document, "Cluster")[1] for document in documents]
        if len(specs) != 1:
            raise InputError(f"the file must hold one Cluster, not {len(specs)}", line=specs[1].line if specs else None)
        fields = keys_of(specs[0], _aliases(Cluster), "spec")
        if "workers" in fields and fields["workers"].value is None:
            raise InputError(
                "workers is blank; write [] for none, or leave it out for one", line=fields["workers"].line
            )
        cluster = _build(Cluster, fields, specs[0].line)
        if "apiKeys" in fields and not cluster.api_keys:
            raise InputError("apiKeys is empty; add a key, or leave it out to need none", line=fields["apiKeys"].line)
        if check_pin and cluster.pin:
            try:
                check_pin(cluster.pin)
            except ValueError as error:
                raise InputError(str(error), line=fields["pin"].line) from None
        return cluster


def is_cluster(data: bytes) -> bool:
    """Whether the file's first document says that it is a Cluster."""
    with suppress(InputError):
        for document in documents_of(data)[:1]:
            top = document.value if isinstance(document.value, dict) else {}
            kinds = (str(node.value) for key, node in top.items() if normalized_key(key) == "kind")
            return any(plain(kind).strip().lower() == "cluster" for kind in kinds)
    return False


def to_yaml(intents: Iterable[Intent]) -> str:
    yaml, out = YAML(typ="rt", pure=True), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 1 << 16
    documents = [intent.document() for intent in intents]
    for spec in (document["spec"] for document in documents if "text" in document["spec"]):
        spec["text"] = DoubleQuotedScalarString(spec["text"])  # on one line, where the reader mends nothing
    yaml.dump_all(documents, out)
    return out.getvalue()


def documents_of(data: bytes) -> list[YamlNode]:
    """JSON has no `---`, so a list of documents stands for several."""
    return [each for tree in read_trees(data) for each in (tree.value if isinstance(tree.value, list) else [tree])]


def _envelope(document: YamlNode, kind: str) -> tuple[YamlNode | None, YamlNode]:
    """The name and the spec."""
    top = keys_of(document, ("apiVersion", "kind", "metadata", "spec"), "a document")
    for key, wanted in (("kind", kind), ("apiVersion", API_VERSION)):
        if key not in top or top[key].value is None:
            raise InputError(f"{key} is missing; add `{key}: {wanted}`", line=document.line)
        written = plain(str(_data(top[key]))).strip()
        if written.lower() != wanted.lower():
            other = key == "kind" and _USED_BY.get(written.title())
            other = "setpoint import -f" if _is_openslo(top) else other
            way_out = f"give that document to `{other}`" if other else f"write `{key}: {wanted}`"
            raise InputError(f"{key} is {quoted(written)} where {wanted} is expected; {way_out}", line=top[key].line)
    if "spec" not in top:
        raise InputError("spec is missing", line=document.line)
    metadata = keys_of(top["metadata"], ("name", "labels", "annotations"), "metadata") if "metadata" in top else {}
    return metadata.get("name"), top["spec"]


def _is_openslo(top: dict[str, YamlNode]) -> bool:
    return "apiVersion" in top and str(top["apiVersion"].value).lower().startswith("openslo/")


def _intent(document: YamlNode) -> Intent:
    name, spec = _envelope(document, "Intent")
    if name is None or name.value is None:
        raise InputError("the intent has no name; add `metadata: {name: chat}`", line=document.line)
    fields = keys_of(spec, [key for key in _aliases(Intent) if key != "name"], "spec")
    if all(node.value is None for node in fields.values()):
        raise InputError("spec is empty; state objectives, a priority or text", line=spec.line)
    return _build(Intent, {"name": name, **fields}, name.line)


def _aliases(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def keys_of(node: YamlNode, known: Sequence[str], what: str) -> dict[str, YamlNode]:
    """A mapping under its proper keys, whatever their case and separators."""
    if node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise InputError(f"{what} must be `key: value` pairs, with keys from {', '.join(known)}", line=node.line)
    proper = {key.lower(): key for key in known}
    fields: dict[str, YamlNode] = {}
    for written, child in node.value.items():
        key = proper.get(normalized_key(written))
        if key is None:
            raise InputError(f"unknown key {quoted(written)} in {what}; {suggest(written, known)}", line=child.line)
        if key in fields:
            raise InputError(f"duplicate key {quoted(written)}, first on line {fields[key].line}", line=child.line)
        fields[key] = child
    return fields


def normalized_key(key: str) -> str:
    return re.sub(r"[\s_-]", "", plain(key).lower())


def _build(model: type[Model], fields: dict[str, YamlNode], line: int) -> Model:
    return _validated(
        model, {key: _field(model, key, node) for key, node in fields.items() if node.value is not None}, fields, line
    )


def _field(model: type[BaseModel], key: str, node: YamlNode) -> Any:
    if (model, key) in _LISTS_OF_NAMES:
        return _data(node) if isinstance(node.value, list) else [_data(node)]
    if key in _SECTIONS:
        return _section(_SECTIONS[key], node, key)
    if key in _LISTS:
        return [_section(_LISTS[key], item, key) for item in (node.value if isinstance(node.value, list) else [node])]
    if key == "pin" and isinstance(node.value, dict):
        return {_knob_name(knob): _pinned(_data(value)) for knob, value in node.value.items()}
    return _data(node)


def _section(model: type[BaseModel], node: YamlNode, key: str) -> BaseModel:
    if model is Objective and isinstance(node.value, str):
        return _validated(model, node.value, {}, node.line)
    return _build(model, keys_of(node, _aliases(model), key), node.line)


def _validated(model: type[Model], data: Any, fields: dict[str, YamlNode], line: int) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0]) if first["loc"] else ""
        raise InputError(cause_of(error), line=fields[key].line if key in fields else line) from None


def cause_of(error: ValidationError) -> str:
    """The first of pydantic's complaints, as one line."""
    first = error.errors()[0]
    if isinstance(own := first.get("ctx", {}).get("error"), InputError):
        return own.cause
    key = first["loc"][0] if first["loc"] else "the value"
    if first["type"] == "missing":
        return f"{key} is missing"
    if first["type"] == "too_long":
        return f"{key} has {len(first['input']):,} entries, and the limit is {first['ctx']['max_length']:,}; list fewer"
    return f"{key} is {quoted(first['input'])}; {re.sub(r'^(Input|String|Tuple) ', 'it ', first['msg'])}"


def _data(node: YamlNode) -> Any:
    if isinstance(node.value, list):
        return [_data(child) for child in node.value]
    if isinstance(node.value, dict):
        return {key: _data(child) for key, child in node.value.items()}
    return node.value


def _knob_name(written: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", plain(written)).lower()


def _pinned(value: Any) -> Any:
    """Pins have no schema here, so numbers are told from words by their look."""
    if not isinstance(value, str):
        return value
    word = plain(value).strip().lower()
    return json.loads(word) if re.fullmatch(r"true|false|-?(0|[1-9]\d{0,18})(\.\d+)?", word, re.A) else word
