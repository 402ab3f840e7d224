"""Writes docs/reference/request-fields.md from the gateway's table: `python -m setpoint.reference.request_fields`."""

import json

from engine.gateway.api.fields import HONOURED, IGNORED, REFUSED, Fields

_PAGE = """# Request fields

This page lists every field of the [completions and chat routes](inference-api.md) of OpenAI, vLLM, SGLang and
llama.cpp. An embedded worker honours, ignores or refuses each field. A field that is in none of those APIs is ignored,
and `null` means the default.

An [external worker](external-workers.md#requests) gets what the client sent, and judges the fields itself.

`python -m setpoint.reference.request_fields` writes this page.

## Honoured

| field | notes |
|---|---|
{honoured}

## Ignored

These do not change what the model writes.

| field | why |
|---|---|
{ignored}

## Refused

These get a 400 with the code `unsupported_parameter` and the field in `param`, unless the value asks for nothing.
In a cluster that also has external workers, the request goes to one of those.

| field | accepted values | advice |
|---|---|---|
{refused}"""


def page() -> str:
    return _PAGE.format(
        honoured="\n".join(f"| {_names(each)} | {each.note} |" for each in HONOURED),
        ignored="\n".join(f"| {_names(each)} | {each.note} |" for each in IGNORED),
        refused="\n".join(f"| {_names(each)} | {_accepted(each)} | {each.note} |" for each in REFUSED),
    )


def _names(fields: Fields) -> str:
    return ", ".join(f"`{name}`" for name in fields.names.split())


def _accepted(fields: Fields) -> str:
    if [] in fields.neutral:
        return "false, 0 or empty"
    return ", ".join(f"`{json.dumps(value)}`" for value in fields.neutral) or "none"


if __name__ == "__main__":
    print(page())
