"""What the model is asked. Everything but the last message is fixed, so that it stays in the prefix cache."""

import json
from collections.abc import Sequence
from typing import Any

from planner.loop.remedies import REMEDIES

Message = dict[str, str]

_ROLE = "You tune an LLM server. Answer with the remedy for the problem.\n" + "\n".join(
    f"{remedy.name}: {remedy.description}" for remedy in REMEDIES.values()
)
# Worked cases, worded as the diagnosis words them. A small model chooses by likeness.
_CASES = (
    ("Many running requests, 24, slow each step.", "fewer_running"),
    ("The path of link up delivers only 6Gbit/s of 10Gbit/s.", "follow_path"),
    ("The higher class voice takes the engine.", "larger_floor"),
    ("Long prefill chunks hold the worker for 900ms a step.", "shorter_chunks"),
    ("Other traffic, sync, crowds the link.", "reserve_link"),
    ("It queues beside eval, of equal priority.", "serve_first"),
    ("The model is slow even with no other load.", "lighter_weights"),
)


def messages(symptoms: str, causes: Sequence[str], objections: Sequence[str]) -> list[Message]:
    """Class and link names are the only text of a user's in it, and their alphabet holds no space or quote."""
    conversation = [{"role": "system", "content": _ROLE}]
    for cause, remedy in _CASES:
        conversation.append({"role": "user", "content": f"Cause: {cause}"})
        conversation.append({"role": "assistant", "content": json.dumps({"remedy": remedy})})
    question = " ".join([symptoms, *objections, "Cause:", *causes])
    return [*conversation, {"role": "user", "content": question}]


def schema(offered: Sequence[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {"remedy": {"type": "string", "enum": list(offered)}},
        "required": ["remedy"],
        "additionalProperties": False,
    }


def choice(answer: str, offered: Sequence[str]) -> str | None:
    """None if the answer does not keep to the schema, which a remote endpoint may ignore."""
    try:
        remedy = json.loads(answer)["remedy"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return str(remedy) if remedy in offered else None
