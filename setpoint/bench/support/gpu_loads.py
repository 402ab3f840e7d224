"""Loads on the whole engine, scheduler and sampler included, and the wall time that they take."""

import random
import statistics
import time
from collections.abc import Callable
from itertools import count

from engine.core import Engine
from engine.knobs import BLOCK_TOKENS, Formats, WorkerKnobs
from engine.messages import Output, Sampling, Submit
from engine.model.model import Model

TOKEN_BUDGET = 2048
DECODE_STEPS = 48
REPEATS = 5


class Loads:
    def __init__(self, model: Model, blocks: int, formats: Formats, host_tier_bytes: int = 0) -> None:
        model.set_cache(1)
        model.set_formats(formats)
        model.set_cache(blocks)
        limits = {"token_budget": TOKEN_BUDGET, "max_running": 256, "host_tier_bytes": host_tier_bytes}
        self._engine = Engine(model, WorkerKnobs(**formats.model_dump(), **limits))
        self._ids, self._draw = map(str, count()), random.Random(0)

    def decode_step_s(self, clients: int, context: int, temperature: float = 0.0, top_p: float = 1.0) -> float:
        """The median time of a decode step, with every client's context at `context` tokens or a few more."""
        ids = self._start(clients, context, temperature, top_p)
        seconds = statistics.median(_timed(self._step) for _ in range(DECODE_STEPS))
        for request_id in ids:
            self._engine.abort(request_id)
        return seconds

    def prefill_s(self, tokens: int) -> float:
        """From the request to its first token, with nothing cached."""
        return statistics.median(self._first_token_s(self._prompt(tokens)) for _ in range(REPEATS))

    def switch_s(self, formats: Formats) -> float:
        """From asking for other formats, under load, to the next tokens. The old formats come back afterwards."""
        before, ids = self._engine.knobs, self._start(16, 128)
        seconds = _timed(lambda: self._engine.configure(before.model_copy(update=formats.model_dump())))
        seconds += _timed(self._step) + _timed(self._step)  # the first only launches them
        self._engine.configure(before)
        for request_id in ids:
            self._engine.abort(request_id)
        return seconds

    def offload_bytes_per_s(self) -> float:
        """Two prompts, each as large as the cache, take turns: one goes to the host while the other comes back."""
        blocks = self._engine.model.blocks - 2
        prompts = [self._prompt(blocks * BLOCK_TOKENS + 1) for _ in range(2)]
        for prompt in prompts:
            self._first_token_s(prompt)
        swapping = statistics.median(self._first_token_s(prompt, cached=True) for prompt in prompts * REPEATS)
        resident = statistics.median(self._first_token_s(prompts[1], cached=True) for _ in range(REPEATS))
        return 2 * blocks * self._engine.model.block_bytes / (swapping - resident)

    def _start(self, clients: int, context: int, temperature: float = 0.0, top_p: float = 1.0) -> set[str]:
        """Starts so many requests, and returns their ids once all of them are decoding."""
        most = 1 + DECODE_STEPS + 2 * clients * context // TOKEN_BUDGET + 4
        sampling = Sampling(max_tokens=most, temperature=temperature, top_p=top_p)
        ids = {self._add(self._prompt(context), sampling) for _ in range(clients)}
        waiting = set(ids)
        while waiting:
            waiting -= {output.id for output in self._step()}
        return ids

    def _first_token_s(self, prompt: list[int], cached: bool = False) -> float:
        start = time.perf_counter()
        self._add(prompt, Sampling(max_tokens=1))
        while not (outputs := self._step()):
            pass
        seconds = time.perf_counter() - start
        if outputs[0].cached_tokens != (len(prompt) - 1 if cached else 0):
            raise RuntimeError(
                f"{outputs[0].cached_tokens} of {len(prompt)} tokens were cached, which voids the timing"
            )
        return seconds

    def _step(self) -> list[Output]:
        if not self._engine.has_work:
            raise RuntimeError("the requests ended before their measurement")
        outputs = self._engine.step()
        for output in outputs:
            if output.error:
                raise RuntimeError(output.error)
        return outputs

    def _add(self, prompt: list[int], sampling: Sampling) -> str:
        request = Submit(next(self._ids), prompt, sampling)
        self._engine.add(request)
        return request.id

    def _prompt(self, tokens: int) -> list[int]:
        return self._draw.choices(range(self._engine.model.architecture.vocab), k=tokens)


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
