"""What admission needs to know of a body. It is read without building the prompt, so a refusal costs little."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw

from engine.gateway import limits

_LIST_OF_PROMPTS = re.compile(rb'\[\s*["\[]')  # and not of token ids


class Envelope(NamedTuple):
    user: str = ""
    prompts: int = 1
    sequences: int = 1


class _Fields(msgspec.Struct):
    user: Raw = Raw()
    n: Raw = Raw()
    prompt: Raw = Raw()


def read_envelope(data: bytes) -> Envelope:
    """What is malformed counts as absent. Whoever parses the whole body reports it."""
    user, prompts, n = "", 1, 1
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        fields = msgspec.json.decode(data, type=_Fields)
        if _LIST_OF_PROMPTS.match(fields.prompt):
            prompts = min(len(msgspec.json.decode(fields.prompt, type=list[Raw])), limits.CHOICES)
        with suppress(msgspec.DecodeError):
            n = max(msgspec.json.decode(fields.n, type=int, strict=False), 1)
        user = str(msgspec.json.decode(fields.user, type=str | int))
    return Envelope(user, prompts, min(prompts * n, limits.CHOICES))
