"""Writes docs/reference/request-fields.md from the gateway's table: `python -m setpoint.reference.request_fields`."""

import json

from engine.gateway.api.fields import HONOURED, IGNORED, REFUSED, Fields
from engine.gateway.dialects.fields import MESSAGES, RESPONSES, FieldTable

_PAGE = """# Request fields

This page lists every field of the [completions and chat routes](inference-api.md) of OpenAI, vLLM, SGLang and
llama.cpp. An embedded worker honours, ignores or refuses each field. A field that is in none of those APIs is ignored,
and `null` means the default. [Responses](#responses) and [Messages](#messages) have their own tables below.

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
{refused}

## Responses

`/v1/responses` is [served as a chat request](inference-api.md#responses-and-messages). A field that is not in this
table, such as `temperature` or `top_k`, goes into that request as it is.

{responses}

## Messages

The same holds for `/v1/messages`.

{messages}"""


def page() -> str:
    return _PAGE.format(
        honoured="\n".join(f"| {_names(each)} | {each.note} |" for each in HONOURED),
        ignored="\n".join(f"| {_names(each)} | {each.note} |" for each in IGNORED),
        refused="\n".join(f"| {_names(each)} | {_accepted(each)} | {each.note} |" for each in REFUSED),
        responses=_table(RESPONSES),
        messages=_table(MESSAGES),
    )


def _table(table: FieldTable) -> str:
    rows = [f"| {_names(each)} | honoured | {each.note} |" for each in table.translated]
    rows += [f"| {_names(each)} | ignored | {each.note} |" for each in table.ignored]
    rows += [f"| {_names(each)} | refused | {each.note} |" for each in table.refused]
    return "\n".join(["| field | it is | notes |", "|---|---|---|", *rows])


def _names(fields: Fields) -> str:
    return ", ".join(f"`{name}`" for name in fields.names.split())


def _accepted(fields: Fields) -> str:
    if [] in fields.neutral:
        return "false, 0 or empty"
    return ", ".join(f"`{json.dumps(value)}`" for value in fields.neutral) or "none"


if __name__ == "__main__":
    print(page())
