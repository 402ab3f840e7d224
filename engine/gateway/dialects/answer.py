"""Reads the chunks of a chat's stream as blocks, which both APIs make their answers of."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.json import encode

from engine.gateway.api import http
from engine.gateway.dialects.conversation import Json
from engine.gateway.errors import RequestError
from engine.gateway.upstreams.external.events import StreamEvent, TokenCounts, usage_of, whole_number

BlockKind = Literal["reasoning", "text", "call"]


@dataclass
class AnswerBlock:
    """Some thinking, some text, or one tool call with its arguments as the text."""

    index: int
    kind: BlockKind
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    name: str = ""
    call_id: str = ""
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class AnswerWriter(ABC):
    """A subclass writes its API's events with `emit`. One block ends before the next begins.

    A server may go back to an earlier tool call. So a call ends only with the answer, and later blocks wait for it.
    """

    def __init__(self, stream: bool, shows_reasoning: bool = True) -> None:
        self.stream = stream
        self.model = ""
        self.blocks: list[AnswerBlock] = []
        self.finish_reason: str | None = None
        self.stop_string: str | None = None
        self.usage = TokenCounts(0, 0, 0)
        self.reasoning_tokens = 0  # by the server's count, or else one for each piece of thinking
        self._shows_reasoning = shows_reasoning
        self._has_begun = False
        self._open: AnswerBlock | None = None
        self._calls: dict[int, AnswerBlock] = {}
        self._logprobs: list[Json] = []  # of tokens whose text has not come yet
        self._events: list[bytes] = []

    def read(self, event: StreamEvent) -> None:
        if not self._has_begun:
            self._has_begun, self.model = True, _string(event.data.get("model"))
            self.on_begin()
        for choice in event.choices:
            self._read_choice(choice)
        self.usage = usage_of(event.data) or self.usage
        details = _object(_object(event.data.get("usage")).get("completion_tokens_details"))
        self.reasoning_tokens = whole_number(details.get("reasoning_tokens")) or self.reasoning_tokens

    def end_blocks(self) -> None:
        if self._open is None:
            return
        self.on_block_end(self._open)
        for block in self.blocks[self._open.index + 1 :]:
            self.on_block_start(block)
            self.on_delta(block, block.text, block.logprobs)
            self.on_block_end(block)

    def emit(self, kind: str, **fields: object) -> None:
        if self.stream:
            self._events.append(b"event: %b\n%b" % (kind.encode(), http.event(encode({"type": kind, **fields}))))

    def take_events(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)

    def is_cut_short(self, block: AnswerBlock) -> bool:
        return self.finish_reason == "length" and block is self.blocks[-1]

    @abstractmethod
    def on_begin(self) -> None: ...

    @abstractmethod
    def on_block_start(self, block: AnswerBlock) -> None: ...

    @abstractmethod
    def on_delta(self, block: AnswerBlock, text: str, logprobs: list[Json]) -> None: ...

    @abstractmethod
    def on_block_end(self, block: AnswerBlock) -> None: ...

    @abstractmethod
    def on_error(self, error: RequestError) -> None:
        """Write the last events of a stream that broke off."""

    @abstractmethod
    async def complete(self) -> Json:
        """Write the last events, and return the whole answer. Raises a RequestError if its API cannot hold it."""

    def _read_choice(self, choice: Json) -> None:
        delta = _object(choice.get("delta") or choice.get("message"))  # a server may answer whole, though asked not to
        self._logprobs += _objects(_object(choice.get("logprobs")).get("content"))
        if thought := _string(delta.get("reasoning_content") or delta.get("reasoning")):
            self.reasoning_tokens += 1
            self._logprobs = []
            if self._shows_reasoning:
                self._append(self._block_for("reasoning"), thought)
        if text := _string(delta.get("content") or delta.get("refusal")):
            self._append(self._block_for("text"), text)
        for position, call in enumerate(_objects(delta.get("tool_calls"))):
            self._read_call(call, position)
        self.finish_reason = _string(choice.get("finish_reason")) or self.finish_reason
        self.stop_string = _string(choice.get("stop_reason") or choice.get("matched_stop")) or self.stop_string

    def _read_call(self, call: Json, position: int) -> None:
        function, call_id = _object(call.get("function")), _string(call.get("id"))
        index = whole_number(call.get("index", position)) or 0
        block = self._calls.get(index)
        if block is None or (function.get("name") and call_id not in ("", block.call_id)):  # some give all one index
            block = self._calls[index] = AnswerBlock(len(self.blocks), "call", name=_string(function.get("name")))
            block.call_id = call_id or f"call_{block.id}"
            self._add(block)
        self._logprobs = []
        if arguments := function.get("arguments"):
            self._append(block, arguments if isinstance(arguments, str) else encode(arguments).decode())

    def _block_for(self, kind: BlockKind) -> AnswerBlock:
        if not self.blocks or self.blocks[-1].kind != kind:
            self._add(AnswerBlock(len(self.blocks), kind))
        return self.blocks[-1]

    def _add(self, block: AnswerBlock) -> None:
        self.blocks.append(block)
        if self._open and self._open.kind == "call":
            return
        if self._open:
            self.on_block_end(self._open)
        self._open = block
        self.on_block_start(block)

    def _append(self, block: AnswerBlock, text: str) -> None:
        logprobs, self._logprobs = self._logprobs, []
        block.pieces.append(text)
        block.logprobs += logprobs
        if block is self._open:
            self.on_delta(block, text, logprobs)


def _string(value: object) -> str:
    return value if isinstance(value, str) else ""


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
