"""The engine: a model, a scheduler and a sampler in one thread, with no sockets."""

import logging
import time
from typing import NamedTuple

from msgspec.structs import replace

from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.kv.cache import BlockCache
from engine.kv.keys import blocks_for
from engine.kv.parcel import Parcel
from engine.kv.store import Store
from engine.messages import Output, Submit
from engine.meter import Meter
from engine.model.model import Model
from engine.model.span import Span
from engine.reports import WorkerReport
from engine.sampling import sampler
from engine.sampling.sampler import Picked
from engine.sampling.schema import Grammar
from engine.scheduler.scheduler import Refused, Scheduler
from engine.scheduler.sequence import Sequence
from engine.scheduler.step import Step

log = logging.getLogger(__name__)


class Prefilled(NamedTuple):
    """A request with `send_to` is done here: its blocks are given back, and its KV is ready to be sent."""

    request: Submit
    parcel: Parcel
    formats_key: str
    cached_tokens: int


class Engine:
    """Give the model its cache first. One thread drives the engine; others may only read `knobs` and `report`."""

    def __init__(self, model: Model, knobs: WorkerKnobs) -> None:
        model.set_formats(knobs)
        self.model = model
        self.scheduler = Scheduler(knobs, BlockCache(model.blocks, model.block_bytes))
        self.context_tokens = min(model.architecture.context, (model.blocks - 1) * BLOCK_TOKENS)
        self.prefilled: list[Prefilled] = []
        self._store = Store(model)
        self._meter = Meter(self.scheduler)
        self._grammars: dict[str, Grammar] = {}

    @property
    def knobs(self) -> WorkerKnobs:
        return self.scheduler.knobs

    @property
    def has_work(self) -> bool:
        return self.scheduler.has_work

    def step(self) -> list[Output]:
        started = time.perf_counter()
        step = self.scheduler.schedule()
        self._store.apply(step.moves)
        if not step.spans:
            return []
        picks = self._run(step)
        produced = [sequence.produced for sequence in step.sequences]
        self.scheduler.record(step, [picked.tokens for picked in picks])
        outputs = [output for output in map(self._conclude, step.sequences, step.spans, picks, produced) if output]
        self._meter.add(step, time.perf_counter() - started)
        return outputs

    def add(self, request: Submit, grammar: Grammar | None = None) -> None:
        """Raises Refused. A request with a JSON schema comes with that schema compiled."""
        sampling, vocab = request.sampling, self.model.architecture.vocab
        sampler.check(sampling)
        needed = len(request.prompt) + (0 if request.send_to else sampling.max_tokens)
        if needed > self.context_tokens:
            raise Refused(f"the prompt and max_tokens come to {needed} tokens; the most is {self.context_tokens}")
        if request.prompt and not 0 <= min(request.prompt) <= max(request.prompt) < vocab:
            raise Refused(f"the prompt has a token outside the vocabulary of {vocab}")
        if grammar:
            # Nothing can follow a finished document, even for a client that ignores end tokens.
            sampling = replace(sampling, stop_tokens=sampling.stop_tokens + grammar.end_tokens)
        elif sampling.json_schema is not None and not request.send_to:
            raise Refused("JSON schemas are not available with this model's tokenizer")
        self.scheduler.add(replace(request, sampling=sampling))
        if grammar:
            self._grammars[request.id] = grammar

    def deliver(self, request_id: str, parcel: Parcel | None) -> None:
        """Start a request that awaits KV. Without a parcel, or with one that is not its own, it is recomputed."""
        if request_id not in self.scheduler.awaiting:
            return
        sequence = self.scheduler.sequences[request_id]
        # The keys stand for the tenant, the tokens and the formats.
        if parcel and parcel.keys == sequence.chain.cover(sequence.tokens, len(sequence.tokens) - 1):
            self._store.parcels[request_id] = parcel
            self.scheduler.deliver(request_id, parcel.positions)
        else:
            self.scheduler.deliver(request_id)

    def take_prefilled(self) -> list[Prefilled]:
        prefilled, self.prefilled = self.prefilled, []
        return prefilled

    def abort(self, request_id: str) -> None:
        self.scheduler.abort(request_id)
        self._grammars.pop(request_id, None)
        self._store.parcels.pop(request_id, None)

    def configure(self, knobs: WorkerKnobs) -> None:
        """If it raises, nothing has changed."""
        self.model.set_formats(knobs)
        if knobs.key != self.knobs.key:
            self._store.parcels.clear()
            self._meter.switch(knobs.key)
        self.scheduler.configure(knobs, self.model.block_bytes)
        self._store.apply(self.scheduler.cache.take_moves())

    def report(self) -> WorkerReport:
        return self._meter.report(self.model.weight_bytes)

    def _run(self, step: Step) -> list[Picked]:
        try:
            return sampler.sample(step, self.model.step(step.spans), self._grammars)
        except Exception as error:
            log.exception("a step failed, and its %d requests with it", len(step.spans))
            for sequence in step.sequences:
                sequence.private = True  # their new KV was never computed
            return [Picked(error=f"the model failed: {error}") for _ in step.spans]

    def _conclude(self, sequence: Sequence, span: Span, picked: Picked, produced: int) -> Output | None:
        """The news of one sequence, which had `produced` tokens before this step."""
        if picked.error or sequence.finish:
            self.abort(sequence.id)
        if picked.error:
            return Output(sequence.id, finish="error", error=picked.error)
        if sequence.finish == "prefilled":
            return self._export(sequence, span)
        if not (count := sequence.produced - produced):
            return None
        logprobs, cached = picked.logprobs[:count] or None, None if produced else sequence.cached_tokens
        return Output(sequence.id, picked.tokens[:count], logprobs, sequence.finish, cached_tokens=cached)

    def _export(self, sequence: Sequence, span: Span) -> Output | None:
        if sequence.private:
            return Output(sequence.id, finish="error", error="the formats changed during prefill")
        tokens = len(sequence.request.prompt) - 1
        data = self.model.read_blocks(span.blocks[: max(1, blocks_for(tokens))]).numpy()[: blocks_for(tokens)]
        parcel = Parcel(sequence.id, sequence.chain.cover(sequence.tokens, tokens), range(tokens), data)
        self.prefilled.append(Prefilled(sequence.request, parcel, self.knobs.key, sequence.cached_tokens or 0))
        return None
