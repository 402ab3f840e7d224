"""The body of /tokenize, in vLLM's spelling or in llama.cpp's."""

from typing import Any

from engine.gateway.api.bodies import CHAT, COMPLETIONS
from engine.gateway.errors import invalid, unsupported


def as_request(body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The route and the body of the request whose prompt is to be tokenized."""
    for name in "return_token_strs", "with_pieces":
        if body.get(name):
            raise unsupported(name, "the answer has token ids only")
    if body.get("parse_special") is False:
        raise unsupported("parse_special", "put the text in messages, where a special token's spelling stays text")
    given = [name for name in ("messages", "prompt", "content") if body.get(name) is not None]
    if len(given) != 1:
        raise invalid("give one of prompt, messages and content", "prompt")
    if given == ["messages"]:
        return CHAT, body
    if not isinstance(body[given[0]], str):
        raise invalid(f"{given[0]} must be a string", given[0])
    if given == ["content"]:
        body = body | {"prompt": body["content"], "add_special_tokens": bool(body.get("add_special"))}
    return COMPLETIONS, body
