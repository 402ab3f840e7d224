"""Prints docs/reference/knobs.md from the knobs' declarations: `python -m setpoint.reference.knobs`."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from enforcers.link.policy import LinkClass, LinkPolicy
from engine.knobs import Admission, ClassKnobs, GatewayKnobs, WorkerKnobs

_INTRODUCTION = """# Knobs

A knob is a setting that can change while Setpoint serves. Intents and [plans](plans.md) set the knobs. A plan names a
target and a knob, such as `worker/w0` and `classes.batch.chunk`.

To fix a knob of the first table yourself, name it under `pin` in the [cluster file](cluster-file.md). An external
worker has [only some knobs](external-workers.md#knobs), for each class.

`python -m setpoint.reference.knobs` writes this page."""
_SECTIONS: dict[str, type[BaseModel]] = {
    "`worker/NAME`": WorkerKnobs,
    "`worker/NAME`, for each class": ClassKnobs,
    "`gateway`": GatewayKnobs,
    "`gateway`, for each class": Admission,
    "`link/NAME`": LinkPolicy,
    "`link/NAME`, for each class": LinkClass,
}


def page() -> str:
    heading = "| knob | default | values | to change | meaning |\n|---|---|---|---|---|"
    sections = (f"## {title}\n\n{heading}\n" + "\n".join(_rows(model)) for title, model in _SECTIONS.items())
    return "\n\n".join([_INTRODUCTION, *sections])


def _rows(model: type[BaseModel]) -> Iterator[str]:
    for name, schema in model.model_json_schema()["properties"].items():
        if "cost" in schema:
            default = "none" if schema.get("default") is None else f"`{schema['default']}`"
            yield f"| `{name}` | {default} | {_values(schema)} | {schema['cost']} | {schema['description']} |"


def _values(schema: dict[str, Any]) -> str:
    own = schema | schema.get("anyOf", [{}])[0]
    if "enum" in own:
        return ", ".join(f"`{value}`" for value in own["enum"])
    if own["type"] == "boolean":
        return "true or false"
    if own.get("format") == "date-time":
        return "a time"
    least = f"from {own['minimum']}" if "minimum" in own else f"over {own.get('exclusiveMinimum', 0)}"
    return " ".join(filter(None, [least, f"to {own['maximum']}" if "maximum" in own else "", own["unit"]]))


if __name__ == "__main__":
    print(page())
