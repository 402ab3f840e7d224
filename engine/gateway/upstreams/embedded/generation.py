"""One request being served: its choices on the workers, and their text on its way to the client.

Everything here runs as outputs arrive, whatever the client does. So a slow reader delays neither a stop string nor
anyone else, and does not count against its class's latencies.
"""

import asyncio
import uuid
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from engine.gateway.admission.rates import Pacer
from engine.gateway.api.orders import Order
from engine.gateway.errors import ApiError, limited
from engine.gateway.measure.ledger import Meter
from engine.gateway.output.text import Delta, TextStream
from engine.gateway.output.vocabulary import Vocabulary
from engine.gateway.upstreams.embedded.job import Job
from engine.gateway.upstreams.embedded.pool import EmbeddedPool
from engine.messages import Logprob, Output, Submit

MOST_RETRIES = 2  # of one sequence on another worker, since the sequence itself may be what crashes them


class Piece(NamedTuple):
    """What one token adds to one choice."""

    choice: int
    token: int | None  # None when a choice ends without one
    delta: Delta
    logprob: Logprob | None
    finish: str | None


class Generation:
    def __init__(self, order: Order, vocabulary: Vocabulary, meter: Meter, pacer: Pacer) -> None:
        self.order = order
        self.vocabulary = vocabulary
        self.meter = meter
        self.ended = False
        self.error: ApiError | None = None
        self._pacer = pacer
        self._choices: list[_Choice] = []
        self._open_choices = len(order.prompts) * order.n
        self._held: deque[Piece] = deque()
        self._ready: list[Piece] = []
        self._wakeup = asyncio.Event()

    def start(self, pool: EmbeddedPool) -> None:
        order, name = self.order, uuid.uuid4().hex
        self.meter.start(sum(map(len, order.prompts)), order.sampling.max_tokens * self._open_choices)
        for index in range(self._open_choices):
            prompt, sampling = order.prompts[index // order.n], order.sampling
            if sampling.seed is not None:  # or all n would be the same
                sampling = replace(sampling, seed=(sampling.seed + index % order.n) % 2**63)
            submit = Submit(f"{name}-{index}", prompt, sampling, self.meter.traffic_class, order.tenant)
            self._choices.append(_Choice(self, index, submit, pool))

    async def take(self) -> list[Piece]:
        """Wait for the end, or when streaming for any piece. After it, `ended` says whether these were the last."""
        await self._wakeup.wait()
        self._wakeup.clear()
        ready, self._ready = self._ready, []
        return ready

    def abort(self) -> None:
        for choice in self._choices:
            choice.job.abort()
        self._choices.clear()
        self._pacer.withdraw(self)

    def fail(self, error: ApiError) -> None:
        if not self.ended:
            self.abort()
            if self.meter.output_tokens:  # or an external worker may yet serve it
                self.meter.close(error.fate)
            self.error, self.ended = error, True
            self._wakeup.set()

    def add(self, piece: Piece) -> None:
        self._held.append(piece)
        self._pacer.offer(self)

    def release(self) -> None:
        piece = self._held.popleft()
        if piece.token is not None:
            self.meter.token(piece.choice)
        self._ready.append(piece)
        if self.order.stream:
            self._wakeup.set()
        self._end_if_complete()

    def cut_off(self) -> None:
        self.fail(limited(f"class {self.meter.traffic_class} is now limited to 0 output tokens a second", 60))

    def choice_closed(self) -> None:
        self._open_choices -= 1
        self._end_if_complete()

    def _end_if_complete(self) -> None:
        if not self._open_choices and not self._held:
            self.meter.close("completed")
            self.ended = True
            self._wakeup.set()


class _Choice:
    """Turns one job's tokens into pieces."""

    def __init__(self, generation: Generation, index: int, submit: Submit, pool: EmbeddedPool) -> None:
        self._generation = generation
        self._index = index
        self._prompt_tokens = len(submit.prompt)
        order = generation.order
        self._text = TextStream(order.new_reader(), order.stops, order.keeps_stop)
        self._tokens = 0
        self._drops_space = order.starts_text and generation.vocabulary.pads_first_word
        self._submit, self._pool = submit, pool
        self._retries_left = MOST_RETRIES
        self._counts_prompt = index % order.n == 0  # once, however many choices it has
        self.job = Job(submit, pool.assign(submit), self)

    def on_cached(self, tokens: int) -> None:
        if self._counts_prompt:
            self._counts_prompt = False
            self._generation.meter.prompt(self._prompt_tokens, tokens)

    def on_transfer(self, seconds: float, size_bytes: int) -> None:
        self._generation.meter.transfer(seconds, size_bytes)

    def on_tokens(self, output: Output) -> None:
        self._retries_left = 0
        tokens: list[int] | list[None] = output.tokens or ([None] if output.finish else [])
        for position, token in enumerate(tokens):
            logprob = output.logprobs[position] if output.logprobs else None
            piece = self._piece(token, logprob, output.finish if position == len(tokens) - 1 else None)
            self._generation.add(piece)
            if self._generation.ended:
                return
            if piece.finish:
                self.job.finish()
                return

    def on_error(self, error: ApiError) -> None:
        self._generation.fail(error)

    def on_lost(self, error: ApiError) -> None:
        """Before its first token it starts again elsewhere: under a new id, since KV may be on its way."""
        if self._retries_left:
            self._retries_left -= 1
            submit = self._submit = replace(self._submit, id=f"{self._submit.id}+")
            with suppress(ApiError):  # no worker is left
                self.job = Job(submit, self._pool.assign(submit), self)
                return
        self._generation.fail(error)

    def on_closed(self) -> None:
        self._generation.choice_closed()

    def _piece(self, token: int | None, logprob: Logprob | None, finish: str | None) -> Piece:
        order = self._generation.order
        ends = token in order.sampling.stop_tokens
        silent = token in order.hidden or (ends and not order.keeps_stop)
        data = b"" if token is None or silent else self._generation.vocabulary.bytes_of(token)
        if self._drops_space:
            data, self._drops_space = data.removeprefix(b" "), False
        self._tokens += 1
        delta = self._text.feed(data, last=finish is not None, may_stop=self._tokens > order.sampling.min_tokens)
        return Piece(self._index, token, delta, None if ends else logprob, "stop" if self._text.stopped else finish)
