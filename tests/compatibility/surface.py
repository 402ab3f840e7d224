"""What programs can rely on, a line for each fact. `python -m tests.compatibility.surface` pins any that are new."""

import inspect
import re
from pathlib import Path
from unittest.mock import MagicMock

import typer

import setpoint
from engine.gateway.api.bodies import ChatBody, CompletionBody
from engine.gateway.api.fields import REFUSED_BY_NAME
from engine.gateway.model import ModelSetup
from engine.gateway.routes import application
from engine.gateway.service import Gateway
from intent.files.json_schema import cluster_schema, intent_schema
from setpoint.api.app import create_app
from setpoint.cli import app as cli
from setpoint.control.pins import PINNABLE

PINNED = Path(__file__).with_name("surface.txt")


def facts():
    yield from _command("setpoint", typer.main.get_command(cli.create_app("")))
    yield from _control_port()
    for route in application(Gateway([ModelSetup("any")])).router.routes():
        yield f"inference {route.method} {route.resource.canonical}"
    for body in (ChatBody, CompletionBody):
        yield from (f"inference {body.__name__}.{field}" for field in (*body.__struct_fields__, *REFUSED_BY_NAME))
    for kind, schema in (("Intent", intent_schema()), ("Cluster", cluster_schema())):
        yield from _shape(f"yaml {kind}", schema, {}, is_input=True)
    yield from (f"yaml Cluster.spec.pin.{knob}" for knob in PINNABLE)
    yield from _python()


def _command(name, command):
    """A program also breaks when something becomes required, so each set of such things is a fact."""
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield f"{name} requires {[each.opts[0] for each in command.params if each.required and each not in arguments]}"
    yield f"{name} requires {sum(each.required for each in arguments)} arguments"
    yield from (f"{name} takes argument {place}" for place in range(1, len(arguments) + 1))
    for option in (each for each in command.params if each not in arguments):
        yield from (f"{name} {flag}" for flag in (*option.opts, *option.secondary_opts))
        yield from [f"{name} ${option.envvar}"] * bool(option.envvar)
    for verb, each in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {verb}", each)


def _control_port():
    document = create_app(MagicMock(), MagicMock(), MagicMock(), bool).openapi()
    schemas = document["components"]["schemas"] | {"IntentDocument": {}}  # which the YAML's facts cover
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            name, parameters = f"control {method.upper()} {path}", operation.get("parameters", [])
            yield f"{name} requires {sorted(each['name'] for each in parameters if each['required'])}"
            yield f"{name} is for {[role for each in operation.get('security', []) for role in each['token']]}"
            yield from (f"{name} {each['in']} {each['name']}" for each in parameters)
            bodies = {code: body for code, body in operation["responses"].items() if code.startswith("2")}
            for code, body in (bodies | {"body": operation.get("requestBody", {})}).items():
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from _shape(f"{name} {code} ", schema, schemas, is_input=code == "body")


def _shape(at, schema, schemas, is_input):
    if name := schema.get("$ref", "").rpartition("/")[2]:
        yield from _shape(at, schemas.get(name, {}), schemas | {name: {}}, is_input)  # once, if it holds itself
    if is_input and "properties" in schema:
        yield f"{at} requires {sorted(schema.get('required', []))}"
    yield from (f"{at} = {word}" for word in schema.get("enum", []) if is_input)
    for key, inner in schema.get("properties", {}).items():
        yield f"{at}.{key}"
        yield from _shape(f"{at}.{key}", inner, schemas, is_input)
    for inner in (*schema.get("anyOf", []), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from _shape(at, inner, schemas, is_input)


def _python():
    for name in setpoint.__all__:
        for attribute, member in vars(getattr(setpoint, name)).items():
            if inspect.isfunction(member) and not re.match("_[a-z]", attribute):
                at, parameters = f"python {name}.{attribute}", inspect.signature(member).parameters.values()
                yield f"{at} requires {[each.name for each in parameters if each.default is each.empty]}"
                for place, each in enumerate(parameters):
                    yield f"{at} takes {each.name}" + f" in place {place}" * (each.kind != each.KEYWORD_ONLY)


if __name__ == "__main__":
    pinned = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{fact}\n" for fact in sorted({*pinned, *facts()})))
