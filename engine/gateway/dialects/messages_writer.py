"""A chat's answer, as the events, the message and the errors of Anthropic's Messages API."""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec

from engine.gateway.dialects.answer import AnswerBlock, AnswerWriter
from engine.gateway.dialects.conversation import Json
from engine.gateway.errors import RequestError

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


def error_body(error: RequestError) -> Json:
    """The shape has no place for the field at fault, so the message starts with it."""
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = str(error) if (error.param or "") in str(error) else f"{error.param}: {error}"
    return {"type": "error", "error": {"type": kind, "message": message}}


class MessagesWriter(AnswerWriter):
    def __init__(self, stream: bool, shows_reasoning: bool, stop_sequences: Sequence[str]) -> None:
        super().__init__(stream, shows_reasoning)
        self._stop_sequences = stop_sequences
        self._id = f"msg_{secrets.token_hex(16)}"

    def on_begin(self) -> None:
        self.emit("message_start", message=self._message([], {"stop_reason": None, "stop_sequence": None}))

    def on_block_start(self, block: AnswerBlock) -> None:
        self.emit("content_block_start", index=block.index, content_block=self._content(block, ""))

    def on_delta(self, block: AnswerBlock, text: str, logprobs: list[Json]) -> None:
        kind, field = _DELTAS[block.kind]
        self.emit("content_block_delta", index=block.index, delta={"type": kind, field: text})

    def on_block_end(self, block: AnswerBlock) -> None:
        self.emit("content_block_stop", index=block.index)

    def on_error(self, error: RequestError) -> None:
        self.emit("error", error=error_body(error)["error"])

    async def complete(self) -> Json:
        content = [self._content(block, block.text) for block in self.blocks]
        self.emit("message_delta", delta=self._stop(), usage=self._usage())
        self.emit("message_stop")
        return self._message(content, self._stop())

    def _message(self, content: list[Json], stop: Json) -> Json:
        head = {"id": self._id, "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": content, "usage": self._usage()} | stop

    def _content(self, block: AnswerBlock, text: str) -> Json:
        if block.kind == "text":
            return {"type": "text", "text": text}
        if block.kind == "reasoning":
            return {"type": "thinking", "thinking": text, "signature": ""}
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": self._input(block, text)}

    def _input(self, block: AnswerBlock, arguments: str) -> Json:
        """A call that `max_tokens` cut short has no input, and `stop_reason` tells the client why."""
        try:
            return msgspec.json.decode(arguments or "{}", type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            if self.is_cut_short(block):
                return {}
        raise RequestError(
            502, "failed", f"the model's input for the tool {block.name} is no JSON object; make the tool strict"
        )

    def _stop(self) -> Json:
        if reason := _STOP_REASONS.get(self.finish_reason or ""):
            return {"stop_reason": reason, "stop_sequence": None}
        if any(block.kind == "call" for block in self.blocks):
            return {"stop_reason": "tool_use", "stop_sequence": None}
        if self.stop_string in self._stop_sequences:
            return {"stop_reason": "stop_sequence", "stop_sequence": self.stop_string}
        return {"stop_reason": "end_turn", "stop_sequence": None}

    def _usage(self) -> Json:
        """In this API, the input tokens are those that did not come from the cache."""
        cached = self.usage.cached_tokens or 0
        return {
            "input_tokens": self.usage.prompt_tokens - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": self.usage.output_tokens,
        }
