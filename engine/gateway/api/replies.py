"""Pieces in the shapes of OpenAI's two APIs, whole or as chunks of a stream."""

import time
import uuid
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from typing import Any, ClassVar

from engine.gateway.api.bodies import ChatBody, CompletionBody
from engine.gateway.api.orders import Order
from engine.gateway.measure.ledger import Meter
from engine.gateway.output.text import joined
from engine.gateway.output.vocabulary import Vocabulary
from engine.gateway.upstreams.embedded.generation import Piece

Json = dict[str, Any]
_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class Reply(ABC):
    ID_PREFIX: ClassVar[str]
    OBJECT: ClassVar[str]
    CHUNK_OBJECT: ClassVar[str]

    def __init__(self, model: str, vocabulary: Vocabulary) -> None:
        self._head = {"id": f"{self.ID_PREFIX}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._vocabulary = vocabulary
        self._begun: set[int] = set()

    def chunk(self, piece: Piece) -> Json | None:
        """None if the piece has nothing to show. A choice's first always shows, since clients time TTFT by it."""
        choice = self._choice(piece.choice, [piece], streamed=True)
        self._begun.add(piece.choice)
        return choice and {**self._head, "object": self.CHUNK_OBJECT, "choices": [choice]}

    def usage_chunk(self, meter: Meter) -> Json:
        return {**self._head, "object": self.CHUNK_OBJECT, "choices": [], "usage": _usage(meter)}

    def whole(self, pieces: list[Piece], meter: Meter) -> Json:
        by_choice = defaultdict(list)
        for piece in pieces:
            by_choice[piece.choice].append(piece)
        choices = [self._choice(index, by_choice[index], streamed=False) for index in sorted(by_choice)]
        return {**self._head, "object": self.OBJECT, "choices": choices, "usage": _usage(meter)}

    @abstractmethod
    def _choice(self, index: int, pieces: list[Piece], streamed: bool) -> Json | None:
        """The entry of `choices` for the next pieces of one choice."""


class CompletionReply(Reply):
    ID_PREFIX, OBJECT, CHUNK_OBJECT = "cmpl", "text_completion", "text_completion"

    def __init__(self, model: str, vocabulary: Vocabulary, body: CompletionBody, order: Order) -> None:
        super().__init__(model, vocabulary)
        self._body = body
        self._order = order
        self._offsets: Counter[int] = Counter()

    def _choice(self, index: int, pieces: list[Piece], streamed: bool) -> Json | None:
        text, finish = "".join([piece.delta.content for piece in pieces]), pieces[-1].finish
        first = index not in self._begun
        if first and self._order.echoes:
            text = self._order.echoes[index // self._order.n] + text
        logprobs = None if self._body.logprobs is None else self._logprobs(index, pieces)
        if not (first or text or finish or logprobs):
            return None
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish}

    def _logprobs(self, index: int, pieces: list[Piece]) -> Json:
        columns: dict[str, list[Any]] = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for piece in pieces:
            if piece.logprob is None or piece.token is None:
                continue
            text = self._spell(piece.token)
            listed = [*piece.logprob.top, (piece.token, piece.logprob.logprob)]  # this API always lists the chosen one
            columns["tokens"].append(text)
            columns["token_logprobs"].append(max(piece.logprob.logprob, _LEAST_LOGPROB))
            columns["top_logprobs"].append({self._spell(token): max(value, _LEAST_LOGPROB) for token, value in listed})
            columns["text_offset"].append(self._offsets[index])
            self._offsets[index] += _characters_begun(self._vocabulary.bytes_of(piece.token))
        return columns

    def _spell(self, token: int) -> str:
        """Tokens are keys here, so parts of characters must stay distinct."""
        data = self._vocabulary.bytes_of(token)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


class ChatReply(Reply):
    ID_PREFIX, OBJECT, CHUNK_OBJECT = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, model: str, vocabulary: Vocabulary, body: ChatBody) -> None:
        super().__init__(model, vocabulary)
        self._body = body
        self._calls_begun: Counter[int] = Counter()

    def _choice(self, index: int, pieces: list[Piece], streamed: bool) -> Json | None:
        finish = pieces[-1].finish
        content, calls, reasoning = pieces[0].delta if streamed else joined([piece.delta for piece in pieces])
        message: Json = {} if index in self._begun else {"role": "assistant", "content": None if calls else ""}
        if content:
            message["content"] = content
        if reasoning:  # clients of SGLang and llama.cpp read the first, and those of vLLM the second
            message["reasoning_content"] = message["reasoning"] = reasoning
        if calls:
            entries = [self._call(index, *call, streamed) for call in calls]
            message |= {"function_call": entries[0]["function"]} if self._body.functions else {"tool_calls": entries}
        if finish == "stop" and self._calls_begun[index]:
            finish = "function_call" if self._body.functions else "tool_calls"
        logprobs = {"content": self._logprobs(pieces), "refusal": None} if self._body.logprobs else None
        if not (message or finish or logprobs):
            return None
        key = "delta" if streamed else "message"
        return {"index": index, key: message, "logprobs": logprobs, "finish_reason": finish}

    def _call(self, index: int, name: str | None, arguments: str, streamed: bool) -> Json:
        call: Json = {"function": {"arguments": arguments}}
        if name is not None:
            self._calls_begun[index] += 1
            function = {"name": name, "arguments": arguments}
            call = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
        return {"index": self._calls_begun[index] - 1, **call} if streamed else call

    def _logprobs(self, pieces: list[Piece]) -> list[Json]:
        return [
            self._scored(piece.token, piece.logprob.logprob)
            | {"top_logprobs": [self._scored(*alternative) for alternative in piece.logprob.top]}
            for piece in pieces
            if piece.logprob and piece.token is not None
        ]

    def _scored(self, token: int, logprob: float) -> Json:
        data = self._vocabulary.bytes_of(token)
        return {"token": data.decode(errors="replace"), "logprob": max(logprob, _LEAST_LOGPROB), "bytes": list(data)}


def _characters_begun(utf8: bytes) -> int:
    return sum(byte & 0xC0 != 0x80 for byte in utf8)


def _usage(meter: Meter) -> Json:
    return {
        "prompt_tokens": meter.prompt_tokens,
        "completion_tokens": meter.output_tokens,
        "total_tokens": meter.prompt_tokens + meter.output_tokens,
        "prompt_tokens_details": {"cached_tokens": meter.cached_tokens},
    }
