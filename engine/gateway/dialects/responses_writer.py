"""A chat's answer, as the events and the response of OpenAI's Responses API."""

import itertools
import secrets
import time
from collections.abc import Awaitable, Callable

from engine.gateway.dialects.answer import AnswerBlock, AnswerWriter
from engine.gateway.dialects.conversation import Json
from engine.gateway.errors import RequestError

# The settings that a response repeats, each with its value where the request has none.
_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_logprobs": None,
    "top_p": None,
    "user": None,
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_TEXT_EVENTS = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}


class ResponsesWriter(AnswerWriter):
    """`save` stores a response, and says whether it could."""

    def __init__(self, request: Json, save: Callable[[Json], Awaitable[bool]] | None) -> None:
        super().__init__(stream=bool(request.get("stream")))
        self._save = save
        self._numbers = itertools.count()
        self._head = {name: absent if request.get(name) is None else request[name] for name, absent in _ECHOED.items()}
        self._head |= {
            "id": f"resp_{secrets.token_hex(24)}",  # on a port without keys, only this guards a stored response
            "object": "response",
            "created_at": int(time.time()),
            "background": False,
            "truncation": "disabled",
            "store": save is not None,
        }

    def emit(self, kind: str, **fields: object) -> None:
        super().emit(kind, sequence_number=next(self._numbers), **fields)

    def on_begin(self) -> None:
        self.emit("response.created", response=self._response("in_progress"))
        self.emit("response.in_progress", response=self._response("in_progress"))

    def on_block_start(self, block: AnswerBlock) -> None:
        empty: Json = {"arguments": ""} if block.kind == "call" else {"content": []}
        self.emit("response.output_item.added", output_index=block.index, item=_item(block, "in_progress") | empty)
        if block.kind != "call":
            self.emit("response.content_part.added", **_place(block), part=_part(block, "", []))

    def on_delta(self, block: AnswerBlock, text: str, logprobs: list[Json]) -> None:
        scores = {"logprobs": logprobs} if block.kind == "text" else {}
        self.emit(f"response.{_TEXT_EVENTS[block.kind]}.delta", **_place(block), delta=text, **scores)

    def on_block_end(self, block: AnswerBlock) -> None:
        done = f"response.{_TEXT_EVENTS[block.kind]}.done"
        if block.kind == "call":
            self.emit(done, **_place(block), name=block.name, arguments=block.text)
        else:
            scores = {"logprobs": block.logprobs} if block.kind == "text" else {}
            self.emit(done, **_place(block), text=block.text, **scores)
            self.emit("response.content_part.done", **_place(block), part=_part(block, block.text, block.logprobs))
        self.emit("response.output_item.done", output_index=block.index, item=self._ended_item(block))

    def on_error(self, error: RequestError) -> None:
        """OpenAI's client raises only for an event that has an `error` object, and its API documents flat fields."""
        self.emit("error", code=error.code, message=str(error), param=error.param, **error.body())
        cause = {"code": "rate_limit_exceeded" if error.status == 429 else "server_error", "message": str(error)}
        output = [_item(block, "incomplete") for block in self.blocks]
        self.emit("response.failed", response=self._response("failed", error=cause, output=output, store=False))

    async def complete(self) -> Json:
        reason = _INCOMPLETE.get(self.finish_reason or "")
        response = self._response(
            "incomplete" if reason else "completed",
            incomplete_details={"reason": reason} if reason else None,
            completed_at=None if reason else int(time.time()),
            output=[self._ended_item(block) for block in self.blocks],
            usage=self._usage(),
        )
        if self._save:  # before the client hears of the end, since it may continue at once
            response["store"] = await self._save(response)
        self.emit(f"response.{response['status']}", response=response)
        return response

    def _response(self, status: str, **fields: object) -> Json:
        unended: Json = {"output": [], "usage": None, "error": None, "incomplete_details": None}
        return self._head | {"model": self.model, "status": status} | unended | fields

    def _ended_item(self, block: AnswerBlock) -> Json:
        return _item(block, "incomplete" if self.is_cut_short(block) else "completed")

    def _usage(self) -> Json:
        usage = self.usage
        return {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens or 0, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.output_tokens,
        }


def _item_id(block: AnswerBlock) -> str:
    return f"{_ID_PREFIXES[block.kind]}_{block.id}"


def _place(block: AnswerBlock) -> Json:
    place = {"item_id": _item_id(block), "output_index": block.index}
    return place if block.kind == "call" else place | {"content_index": 0}


def _item(block: AnswerBlock, status: str) -> Json:
    item: Json = {"id": _item_id(block), "status": status}
    if block.kind == "call":
        return item | {"type": "function_call", "call_id": block.call_id, "name": block.name, "arguments": block.text}
    item["content"] = [_part(block, block.text, block.logprobs)]
    if block.kind == "text":
        return item | {"type": "message", "role": "assistant"}
    return item | {"type": "reasoning", "summary": []}


def _part(block: AnswerBlock, text: str, logprobs: list[Json]) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}
