"""Which optional parts of OpenAI's chat request a provider takes. It is learnt from refusals, not from model names."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

_NAMES_THE_FORMAT = re.compile(r"response.?format|output.?format|schema|json.?(object|mode)|max.?items|structured")


class JsonMode(IntEnum):
    """Ways to ask for JSON, the strictest first."""

    SCHEMA = 0
    UNBOUNDED_SCHEMA = 1  # without `maxItems`, which Anthropic refuses
    JSON_OBJECT = 2  # this and the next state the schema in the prompt
    TEXT = 3


@dataclass(frozen=True)
class Dialect:
    """No dialect limits tokens: a model may think for any length first, and the caller's deadline ends the call."""

    takes_temperature: bool = True
    format: JsonMode = JsonMode.SCHEMA

    def request(self, model: str, messages: Sequence[Mapping[str, str]], schema: dict[str, Any]) -> dict[str, Any]:
        request: dict[str, Any] = {"model": model, "messages": messages}
        if self.takes_temperature:
            request["temperature"] = 0
        if self.format <= JsonMode.UNBOUNDED_SCHEMA:
            sent = schema if self.format == JsonMode.SCHEMA else _unbounded(schema)
            named = {"name": "answer", "strict": True, "schema": sent}
            return request | {"response_format": {"type": "json_schema", "json_schema": named}}
        if self.format == JsonMode.JSON_OBJECT:
            request["response_format"] = {"type": "json_object"}
        *earlier, last = messages
        content = f"{last['content']}\n\nAnswer only with JSON under this schema: {json.dumps(schema)}"
        return request | {"messages": [*earlier, {**last, "content": content}]}

    def without_what_is_named(self, refusal: str) -> "Dialect | None":
        """A plainer dialect. None if the refusal names nothing that a request can do without."""
        if self.takes_temperature and "temperature" in refusal.lower():
            return replace(self, takes_temperature=False)
        if self.format < JsonMode.TEXT and _NAMES_THE_FORMAT.search(refusal.lower()):
            return replace(self, format=JsonMode(self.format + 1))
        return None


def _unbounded(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {key: _unbounded(value) for key, value in schema.items() if key != "maxItems"}
