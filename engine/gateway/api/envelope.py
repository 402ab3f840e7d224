"""What admission needs to know of a body. It is read without building the prompt, so a refusal costs little."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw

from engine.gateway import limits

_LIST_OF_PROMPTS = re.compile(rb'\[\s*["\[]')  # and not of token ids


class Envelope(NamedTuple):
    model: str = ""
    user: str = ""
    prompts: int = 1
    sequences: int = 1


class _Fields(msgspec.Struct):
    model: Raw = Raw()
    input: Raw = Raw()
    user: Raw = Raw()
    n: Raw = Raw()
    prompt: Raw = Raw()


def read_envelope(data: bytes) -> Envelope:
    """What is malformed counts as absent. Whoever parses the whole body reports it."""
    model, user, prompts, n = "", "", 1, 1
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        fields = msgspec.json.decode(data, type=_Fields)
        with suppress(msgspec.DecodeError):
            model = msgspec.json.decode(fields.model, type=str)
        if _LIST_OF_PROMPTS.match(fields.prompt):
            prompts = min(len(msgspec.json.decode(fields.prompt, type=list[Raw])), limits.CHOICES)
        with suppress(msgspec.DecodeError):
            n = max(msgspec.json.decode(fields.n, type=int, strict=False), 1)
        if _LIST_OF_PROMPTS.match(fields.input):
            n = max(n, min(len(msgspec.json.decode(fields.input, type=list[Raw])), limits.EMBEDDING_WINDOW))
        user = str(msgspec.json.decode(fields.user, type=str | int))
    return Envelope(model, user, prompts, min(prompts * n, limits.CHOICES))
