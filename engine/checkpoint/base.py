"""What the readers of folders and of GGUF files share."""

import json
from pathlib import Path
from typing import Any, NamedTuple


class ModelError(Exception):
    """A model that can't be found, read or run as asked. The message is written for the operator."""


class ChatFormat(NamedTuple):
    template: str | None  # Jinja; a base model has none
    special_tokens: dict[str, str]  # the template's variables, such as bos_token
    end_ids: frozenset[int]
    tool_template: str | None = None  # for conversations with tools, if the model has one of its own for them


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"can't read {path}: {error}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} must hold a JSON object")
    return content
