"""Clients' JSON schemas, rewritten so that llguidance can enforce them. What a rewrite allows, the original does."""

import functools
import re
from collections.abc import Iterator
from copy import deepcopy
from decimal import Decimal
from typing import Any

import msgspec
from llguidance import LLMatcher

Schema = dict[str, Any]

_BRANCHES = ("allOf", "anyOf", "oneOf")
_SCHEMAS = (*_BRANCHES, "items", "prefixItems", "additionalItems", "additionalProperties")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SAYS_MORE_KEYS = {"additionalProperties", "patternProperties", "minProperties"}
_NO_OBJECT = ("string", "number", "integer", "boolean", "null")
_UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-VERSION[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"
_EXACT_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_EXACT_ENCODER = msgspec.json.Encoder(decimal_format="number")


def enforceable(original: Schema) -> Schema:
    """Raises ValueError. If the schema `has_unique_items`, the output must pass through `without_repeats`."""
    root = deepcopy(original)
    can_close = not any(map(_combines_objects, _subschemas(root)))
    for schema in _subschemas(root):
        _relax_format(schema)
        _list_keys(schema, root)
        _drop_unusable_patterns(schema)
        if can_close:
            _close(schema)
        if schema.pop("uniqueItems", False) and schema.get("minItems", 0) not in (0, 1):
            raise ValueError("uniqueItems cannot be enforced together with a minItems over 1")
    return root


def has_unique_items(schema: Schema) -> bool:
    return any(each.get("uniqueItems") for each in _subschemas(schema))


def without_repeats(text: str, schema: Schema) -> str:
    """No grammar can express `uniqueItems`, so an item that the model repeated is taken out afterwards."""
    try:
        written = _EXACT_DECODER.decode(text)
        value = _unique(written, [schema], schema)
    except (msgspec.DecodeError, ArithmeticError, RecursionError):  # it was cut short
        return text
    return text if value == written else msgspec.json.format(_EXACT_ENCODER.encode(value), indent=0).decode()


def _subschemas(schema: object) -> Iterator[Schema]:
    if isinstance(schema, list):
        for each in schema:
            yield from _subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _SCHEMAS:
            yield from _subschemas(schema.get(keyword))
        for keyword in _NAMED_SCHEMAS:
            yield from _subschemas(list(_mapping(schema, keyword).values()))


def _mapping(schema: Schema, keyword: str) -> Schema:
    """A keyword of the wrong type is left for llguidance to name."""
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}


def _list(schema: Schema, keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []


def _referred(schema: Schema, root: Schema) -> Schema:
    """The target of the schema's `$ref`; empty if it has none."""
    start, *steps = str(schema.get("$ref")).split("/")
    target = root if start == "#" else {}
    for step in steps:
        target = _mapping(target, step.replace("~1", "/").replace("~0", "~"))
    return target


def _combines_objects(schema: Schema) -> bool:
    """Whether one object may have to fit several schemas, of which each declares only some of its keys."""
    parts = len(_list(schema, "allOf")) + sum(keyword in schema for keyword in ("anyOf", "oneOf", "$ref"))
    parts += "properties" in schema or "required" in schema
    rivals = [
        each for each in _list(schema, "oneOf") if not isinstance(each, dict) or each.get("type") not in _NO_OBJECT
    ]
    return parts > 1 or (len(rivals) > 1 and "discriminator" not in schema)


def _close(schema: Schema) -> None:
    """JSON Schema allows any further key by default, and a model then invents keys until it runs out of tokens."""
    if "properties" in schema and not _SAYS_MORE_KEYS & schema.keys():
        declared = _mapping(schema, "properties")
        declared |= {str(name): {} for name in _list(schema, "required") if str(name) not in declared}
        schema["additionalProperties"] = False


def _relax_format(schema: Schema) -> None:
    """By JSON Schema's rules an unknown format, such as Pydantic's `path`, only describes the value."""
    name = schema.get("format")
    if isinstance(name, str) and not _knows_format(name):
        del schema["format"]
        if version := re.fullmatch(r"uuid(\d)", name):
            schema.setdefault("pattern", _UUID.replace("VERSION", version[1]))


def _list_keys(schema: Schema, root: Schema) -> None:
    """A mapping whose keys come from an enumeration becomes an object with those as its optional properties."""
    names = _mapping(schema, "propertyNames")
    keys = _list(names, "enum") or _list(_referred(names, root), "enum")
    if keys and not {"properties", "patternProperties"} & schema.keys():
        values = schema.get("additionalProperties", {})
        schema |= {"properties": dict.fromkeys(map(str, keys), values), "additionalProperties": False}
        del schema["propertyNames"]


def _drop_unusable_patterns(schema: Schema) -> None:
    """Of a union, such as a Decimal's number or string, a string whose pattern needs a lookaround is left out."""
    usable = [
        branch
        for branch in _list(schema, "anyOf")
        if not (isinstance(branch, dict) and "pattern" in branch) or _compiles({"pattern": branch["pattern"]})
    ]
    if any(branch != {"type": "null"} for branch in usable):
        schema["anyOf"] = usable


@functools.lru_cache(64)
def _knows_format(name: str) -> bool:
    return _compiles({"format": name})


def _compiles(string: Schema) -> bool:
    return not LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema({"type": "string"} | string))


def _unique(value: Any, schemas: list[Any], root: Schema) -> Any:
    """`schemas` are those that the value may have been written under."""
    if not isinstance(value, dict | list):
        return value
    found = _with_branches(schemas, root)
    if isinstance(value, dict):
        return {key: _unique(item, _of_key(found, key), root) for key, item in value.items()}
    items = [_unique(item, _of_index(found, index), root) for index, item in enumerate(value)]
    arrays = [each for each in found if each.get("type") == "array" or "uniqueItems" in each]
    if not arrays or not all(each.get("uniqueItems") for each in arrays):
        return items
    first: dict[object, Any] = {}
    for item in items:
        first.setdefault(_identity(item), item)
    return list(first.values())


def _with_branches(schemas: list[Any], root: Schema) -> list[Schema]:
    found: dict[int, Schema] = {}
    while schemas:
        schema = schemas.pop()
        if schema and isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            schemas += [_referred(schema, root), *(each for keyword in _BRANCHES for each in _list(schema, keyword))]
    return list(found.values())


def _of_key(schemas: list[Schema], key: str) -> list[Any]:
    found = []
    for schema in schemas:
        declared, others = _mapping(schema, "properties"), _mapping(schema, "patternProperties").values()
        found += [declared[key]] if key in declared else [schema.get("additionalProperties"), *others]
    return found


def _of_index(schemas: list[Schema], index: int) -> list[Any]:
    leading = [_list(schema, "prefixItems") or _list(schema, "items") for schema in schemas]
    return [
        items[index] if index < len(items) else schema.get("items")
        for schema, items in zip(schemas, leading, strict=True)
    ]


def _identity(value: Any) -> object:
    """Equal for values that JSON Schema counts as equal: 1 and 1.0, but not 1 and true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("array", *map(_identity, value))
    return isinstance(value, bool), value
