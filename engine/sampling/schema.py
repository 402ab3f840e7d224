"""Output that follows a JSON schema, by llguidance."""

import threading
from pathlib import Path

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from engine import heap
from engine.checkpoint import ModelError, load_tokenizer, read_chat_format
from engine.scheduler.scheduler import Refused

MAX_SCHEMA_CHARACTERS = 100_000
_MOST_FORCED = 32  # they run like decode, ahead of any prefill


class Grammar:
    """How far one request has come in its schema."""

    def __init__(self, matcher: LLMatcher, vocab: int, end_tokens: tuple[int, ...]) -> None:
        self.end_tokens = end_tokens
        self._matcher = matcher
        self._vocab = vocab

    def forbidden(self) -> Tensor:
        """True for each token that cannot come next."""
        packed = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return torch.from_numpy(np.unpackbits(~packed, count=self._vocab, bitorder="little").view(np.bool_))

    def advance(self, token: int, skip_ahead: bool) -> list[int]:
        """Take a token. Returns it, and with `skip_ahead` also those that the schema now leaves no choice about."""
        self._matcher.consume_token(token)
        tokens = [token]
        if skip_ahead and token not in self.end_tokens:
            tokens += self._matcher.compute_ff_tokens()[:_MOST_FORCED]
            self._matcher.consume_tokens(tokens[1:])
            if self._matcher.is_stopped():
                tokens.append(self.end_tokens[0])
        self._check()
        return tokens

    def _check(self) -> None:
        if self._matcher.is_error():
            # The rest of the message quotes the output.
            raise ValueError(f"the schema cannot be followed: {self._matcher.stop_reason()}")


class Schemas:
    """Compiles schemas for one tokenizer. Any thread may call it."""

    def __init__(self, path: Path, vocab: int) -> None:
        self._path, self._vocab = path, vocab
        self._lock = threading.Lock()
        self._loaded: tuple[LLTokenizer, tuple[int, ...]] | None = None

    def _tokens(self) -> tuple[LLTokenizer, tuple[int, ...]]:
        """With the end tokens. They take tens of megabytes, so the first schema loads them."""
        with self._lock:
            if self._loaded is None:
                if not (ends := tuple(sorted(read_chat_format(self._path).end_ids))):
                    raise ValueError("the model names no end token")
                tokenizer = load_tokenizer(self._path)
                size = max(self._vocab, tokenizer.get_vocab_size())
                self._loaded = LLTokenizer(tokenizer.to_str(), n_vocab=size, eos_token=list(ends)), ends
                del tokenizer
                heap.trim()
            return self._loaded

    def compile(self, schema: str) -> Grammar:
        if len(schema) > MAX_SCHEMA_CHARACTERS:
            raise Refused(f"the JSON schema is over the limit of {MAX_SCHEMA_CHARACTERS} characters")
        try:
            # Given free whitespace, a small model can spend all of its tokens on it.
            grammar = LLMatcher.grammar_from_json_schema(
                schema, defaults={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
            )
        except ValueError as error:
            raise Refused(f"the JSON schema is not valid: {error}") from error
        try:
            tokenizer, end_tokens = self._tokens()
        except (ValueError, ModelError) as error:
            raise Refused(f"JSON schemas are not available with this model: {error}") from error
        matcher = LLMatcher(tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise Refused(f"the JSON schema is not supported: {matcher.get_error().splitlines()[0][:300]}")
        return Grammar(matcher, self._vocab, end_tokens)
