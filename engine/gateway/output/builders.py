"""Builds OpenAI's responses from tokens, whole or as chunks of a stream. Each route has a builder."""

import time
import uuid
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from typing import Any, ClassVar

from engine.gateway.api.bodies import ChatBody, CompletionBody
from engine.gateway.measure.tracker import RequestTracker
from engine.gateway.output.text import TokenOutput, joined
from engine.gateway.output.vocabulary import Vocabulary

Json = dict[str, Any]
_MIN_LOGPROB = -9999.0  # what OpenAI writes for minus infinity, which JSON lacks


class ResponseBuilder(ABC):
    ID_PREFIX: ClassVar[str]
    OBJECT: ClassVar[str]
    CHUNK_OBJECT: ClassVar[str]

    def __init__(self, model: str, vocabulary: Vocabulary) -> None:
        self._head = {"id": f"{self.ID_PREFIX}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._vocabulary = vocabulary
        self._begun: set[int] = set()

    def chunk(self, output: TokenOutput) -> Json | None:
        """None if the output has nothing to show. A choice's first always shows, since clients time TTFT by it."""
        choice = self._choice(output.choice, [output], streamed=True)
        self._begun.add(output.choice)
        return choice and {**self._head, "object": self.CHUNK_OBJECT, "choices": [choice]}

    def usage_chunk(self, tracker: RequestTracker) -> Json:
        return {**self._head, "object": self.CHUNK_OBJECT, "choices": [], "usage": _usage(tracker)}

    def whole(self, outputs: list[TokenOutput], tracker: RequestTracker) -> Json:
        by_choice = defaultdict(list)
        for output in outputs:
            by_choice[output.choice].append(output)
        choices = [self._choice(index, by_choice[index], streamed=False) for index in sorted(by_choice)]
        return {**self._head, "object": self.OBJECT, "choices": choices, "usage": _usage(tracker)}

    @abstractmethod
    def _choice(self, index: int, outputs: list[TokenOutput], streamed: bool) -> Json | None:
        """The entry of `choices` for the next outputs of one choice."""


class CompletionBuilder(ResponseBuilder):
    ID_PREFIX, OBJECT, CHUNK_OBJECT = "cmpl", "text_completion", "text_completion"

    def __init__(self, model: str, vocabulary: Vocabulary, body: CompletionBody, echoes: list[str]) -> None:
        super().__init__(model, vocabulary)
        self._body = body
        self._echoes = echoes
        self._offsets: Counter[int] = Counter()

    def _choice(self, index: int, outputs: list[TokenOutput], streamed: bool) -> Json | None:
        text, finish = "".join([output.delta.content for output in outputs]), outputs[-1].finish
        first = index not in self._begun
        if first and self._echoes:
            text = self._echoes[index // (self._body.n or 1)] + text
        logprobs = None if self._body.logprobs is None else self._logprobs(index, outputs)
        if not (first or text or finish or logprobs):
            return None
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish}

    def _logprobs(self, index: int, outputs: list[TokenOutput]) -> Json:
        columns: dict[str, list[Any]] = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for output in outputs:
            if output.logprob is None or output.token is None:
                continue
            text = self._spell(output.token)
            listed = [
                *output.logprob.top,
                (output.token, output.logprob.logprob),
            ]  # this API always lists the chosen one
            columns["tokens"].append(text)
            columns["token_logprobs"].append(max(output.logprob.logprob, _MIN_LOGPROB))
            columns["top_logprobs"].append({self._spell(token): max(value, _MIN_LOGPROB) for token, value in listed})
            columns["text_offset"].append(self._offsets[index])
            self._offsets[index] += _characters_begun(self._vocabulary.bytes_of(output.token))
        return columns

    def _spell(self, token: int) -> str:
        """Tokens are keys here, so parts of characters must stay distinct."""
        data = self._vocabulary.bytes_of(token)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


class ChatBuilder(ResponseBuilder):
    ID_PREFIX, OBJECT, CHUNK_OBJECT = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, model: str, vocabulary: Vocabulary, body: ChatBody) -> None:
        super().__init__(model, vocabulary)
        self._body = body
        self._calls_begun: Counter[int] = Counter()

    def _choice(self, index: int, outputs: list[TokenOutput], streamed: bool) -> Json | None:
        finish = outputs[-1].finish
        content, calls, reasoning = outputs[0].delta if streamed else joined([output.delta for output in outputs])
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
        logprobs = {"content": self._logprobs(outputs), "refusal": None} if self._body.logprobs else None
        if not (message or finish or logprobs):
            return None
        key = "delta" if streamed else "message"
        choice = {"index": index, key: message, "logprobs": logprobs, "finish_reason": finish}
        if stop_string := outputs[-1].stop_string:
            choice["stop_reason"] = stop_string  # as vLLM names it
        return choice

    def _call(self, index: int, name: str | None, arguments: str, streamed: bool) -> Json:
        call: Json = {"function": {"arguments": arguments}}
        if name is not None:
            self._calls_begun[index] += 1
            function = {"name": name, "arguments": arguments}
            call = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
        return {"index": self._calls_begun[index] - 1, **call} if streamed else call

    def _logprobs(self, outputs: list[TokenOutput]) -> list[Json]:
        return [
            self._scored(output.token, output.logprob.logprob)
            | {"top_logprobs": [self._scored(*alternative) for alternative in output.logprob.top]}
            for output in outputs
            if output.logprob and output.token is not None
        ]

    def _scored(self, token: int, logprob: float) -> Json:
        data = self._vocabulary.bytes_of(token)
        return {"token": data.decode(errors="replace"), "logprob": max(logprob, _MIN_LOGPROB), "bytes": list(data)}


def _characters_begun(utf8: bytes) -> int:
    return sum(byte & 0xC0 != 0x80 for byte in utf8)


def _usage(tracker: RequestTracker) -> Json:
    return {
        "prompt_tokens": tracker.prompt_tokens,
        "completion_tokens": tracker.output_tokens,
        "total_tokens": tracker.prompt_tokens + tracker.output_tokens,
        "prompt_tokens_details": {"cached_tokens": tracker.cached_tokens},
    }
