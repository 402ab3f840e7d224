"""Output that follows a grammar, by llguidance."""

import re
import threading
from pathlib import Path

import numpy as np
import torch
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from torch import Tensor

from engine.checkpoint import ModelError, load_tokenizer
from engine.checkpoint.prompting import read_chat_format
from engine.process import heap
from engine.scheduler.scheduler import Refused

MAX_GRAMMAR_CHARACTERS = 2**20
# Each optional property of an object takes four parser items. A mask's time grows with their square, and every
# sequence of the step waits for it.
MAX_OPTIONAL_PROPERTIES = 1200
_LIMITS = LLParserLimits(max_items_in_row=4 * MAX_OPTIONAL_PROPERTIES, step_max_items=250_000)
_MAX_FORCED_TOKENS = 32  # they run like decode, ahead of any prefill


class Grammar:
    """How far one request has come in its grammar. A grammar that leads nowhere raises Refused."""

    def __init__(self, matcher: LLMatcher, vocab: int, end_tokens: tuple[int, ...]) -> None:
        self.end_tokens = end_tokens
        self._matcher = matcher
        self._vocab = vocab

    def forbidden(self, avoided: tuple[int, ...] = ()) -> Tensor:
        """True for each token that cannot come next, and for the `avoided` ones unless no other can."""
        packed = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        allowed = np.unpackbits(packed, count=self._vocab, bitorder="little").view(np.bool_)
        if not allowed.any():
            raise _dead_end("no token can follow")
        if avoided:
            others = allowed.copy()
            others[list(avoided)] = False
            allowed = others if others.any() else allowed
        return torch.from_numpy(~allowed)

    def advance(self, token: int, skip_ahead: bool) -> list[int]:
        """Take a token. Returns it, and with `skip_ahead` also those that the grammar now leaves no choice about."""
        self._matcher.consume_token(token)
        tokens = [token]
        if skip_ahead and token not in self.end_tokens:
            tokens += self._matcher.compute_ff_tokens()[:_MAX_FORCED_TOKENS]
            self._matcher.consume_tokens(tokens[1:])
            if self._matcher.is_stopped():
                tokens.append(self.end_tokens[0])
        self._check()
        return tokens

    def _check(self) -> None:
        if self._matcher.is_error():
            # The rest of llguidance's message quotes the output.
            too_complex = re.search(
                "too many|max is|fuel|too complex", self._matcher.get_error().partition("\n")[0], re.I
            )
            raise _dead_end("it is too complex" if too_complex else "no token can follow")
        if self._matcher.is_stopped() and not self._matcher.is_accepting():
            raise _dead_end("no token can follow")


def _dead_end(cause: str) -> Refused:
    return Refused(f"the request's schema or grammar cannot be followed to its end: {cause}; simplify it")


class GrammarCompiler:
    """Compiles grammars for one tokenizer. Any thread may call it."""

    def __init__(self, path: Path, vocab: int) -> None:
        self._path, self._vocab = path, vocab
        self._lock = threading.Lock()
        self._loaded: tuple[LLTokenizer, tuple[int, ...]] | None = None

    def _tokens(self) -> tuple[LLTokenizer, tuple[int, ...]]:
        """The tokenizer and its end tokens. It takes tens of megabytes, so it is loaded only for the first grammar."""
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

    def compile(self, grammar: str) -> Grammar:
        if len(grammar) > MAX_GRAMMAR_CHARACTERS:
            raise Refused(f"the grammar is over the limit of {MAX_GRAMMAR_CHARACTERS} characters")
        try:
            tokenizer, end_tokens = self._tokens()
        except (ValueError, ModelError) as error:
            raise Refused(f"schemas and grammars are not available with this model: {error}") from error
        matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise Refused(f"the schema or grammar is not supported: {matcher.get_error().splitlines()[0][:300]}")
        return Grammar(matcher, self._vocab, end_tokens)
