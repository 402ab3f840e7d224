"""What the model is asked. Everything but the last message is fixed, so that it stays in the prefix cache."""

import json
from collections.abc import Sequence
from typing import Any

from planner.model.plan import Plan
from planner.propose.remedies import REMEDIES

Message = dict[str, str]

_ROLE = "You tune an LLM server. Answer with the remedy for the problem.\n" + "\n".join(
    f"{remedy.name}: {remedy.description}" for remedy in REMEDIES.values()
)
# Worked cases, worded as the diagnosis words them. A small model chooses by likeness.
_CASES = (
    ("voice itl p95 is 90ms, target 50ms.", "The batch of 24 requests slows each step.", "batch_smaller"),
    ("rag ttft p99 is 4s, target 2s.", "The path behind up delivers only 6Gbit/s of 10Gbit/s.", "path_followed"),
    ("eval throughput is 9/s, target 40/s.", "The floor is all that it gets under voice.", "floor_larger"),
    ("rag ttft p99 is 4s, target 2s.", "The chunks of prefill hold the worker for 900ms a step.", "chunks_shorter"),
    ("rag cache_hit_rate is 20%, target 60%.", "The cache loses prefixes that come back.", "cache_larger"),
    ("code tpot p50 is 40ms, target 30ms.", "The drafts of repeated text would often be right.", "drafts_added"),
    ("api link_delay p50 is 9ms, target 6ms.", "The link is crowded by sync.", "link_reserved"),
    ("api e2e p50 is 9s, target 6s.", "The priority is the same as that of eval.", "priority_raised"),
    ("api e2e p50 is 9s, target 6s.", "The slots of the batch are all taken.", "slots_added"),
    ("voice itl p95 is 90ms, target 50ms.", "The weights are slow even with no other load.", "weights_lighter"),
)


def messages(
    symptoms: str, causes: Sequence[str], objections: Sequence[str], history: Sequence[Plan] = ()
) -> list[Message]:
    """`causes` come weightiest first. A small model cannot weigh two, so each round asks about the next one.

    Names of classes and links are the only text of a user's here, and their alphabet has no space or quote.
    """
    cause = causes[len(objections) % len(causes)]
    conversation = [{"role": "system", "content": _ROLE}]
    for seen, its_cause, remedy in [*_CASES, *((symptoms, cause, each) for each in _past(cause, history))]:
        conversation.append({"role": "user", "content": f"{seen} Cause: {its_cause}"})
        conversation.append({"role": "assistant", "content": json.dumps({"remedy": remedy})})
    return [*conversation, {"role": "user", "content": " ".join([*objections, symptoms, "Cause:", cause])}]


def _past(cause: str, history: Sequence[Plan]) -> list[str]:
    """What last mended this kind of cause here, if the worked cases do not say so already."""
    kind = " ".join(cause.split()[:2])
    for plan in history:
        if plan.outcome == "confirmed" and plan.remedies and kind in plan.diagnosis:
            worked = any(case.startswith(kind) and remedy in plan.remedies for _, case, remedy in _CASES)
            return [] if worked else plan.remedies[:1]
    return []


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
