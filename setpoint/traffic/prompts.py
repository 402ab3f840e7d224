"""Turns a trace into prompts that a small machine can serve, with the same pattern of reuse."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count as counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from setpoint.traffic.external_sort import FileArray
from setpoint.traffic.geometry import percentile
from setpoint.traffic.traces import StoredRequests, Trace, TraceRequest

FIRST_TOKEN, END_TOKEN = 110, 1000  # in every vocabulary, and above the ids that are usually special
FITTED_PERCENT = 95  # fitting the very longest request would shrink the usual one to nothing


class TimedPrompt(NamedTuple):
    arrival_s: float
    prompt: list[int]
    max_tokens: int


@dataclass(frozen=True)
class Workload:
    """A scaled trace. Iterating gives its calls by arrival, and makes each prompt only then."""

    trace: Trace
    prompt_factor: float
    output_factor: float
    max_prompt_tokens: int
    max_output_tokens: int
    seed: int

    def __len__(self) -> int:
        return len(self.trace.requests)

    def __iter__(self) -> Iterator[TimedPrompt]:
        for index, request in enumerate(self.trace.requests):
            yield TimedPrompt(request.arrival_s, self._prompt(index, request), self._output_tokens(request))

    @property
    def mean_prompt_tokens(self) -> float:
        return sum(map(self._prompt_tokens, self.trace.requests)) / len(self)

    @property
    def mean_output_tokens(self) -> float:
        return sum(map(self._output_tokens, self.trace.requests)) / len(self)

    def _prompt_tokens(self, request: TraceRequest) -> int:
        return max(1, min(round(request.prompt_tokens * self.prompt_factor), self.max_prompt_tokens))

    def _output_tokens(self, request: TraceRequest) -> int:
        return max(1, min(round(request.output_tokens * self.output_factor), self.max_output_tokens))

    def _prompt(self, index: int, request: TraceRequest) -> list[int]:
        """A token depends on its position and on the block that it stands for, so a block may be under a token."""
        positions = np.arange(self._prompt_tokens(request))
        block_tokens = (self.trace.block_tokens or 1) * self.prompt_factor
        own_text = -1 - index  # for what lies beyond the blocks that the trace names
        blocks = np.array([*request.blocks, own_text], dtype=np.int64)
        under = np.minimum(((positions + 0.5) / block_tokens).astype(np.int64), len(request.blocks))
        keys = _mix(blocks[under].view(np.uint64)) + np.uint64(self.seed % 2**64)
        hashes = _mix(_mix(keys) + positions.astype(np.uint64))
        tokens: list[int] = (FIRST_TOKEN + hashes % np.uint64(END_TOKEN - FIRST_TOKEN)).tolist()
        return tokens


def scaled(trace: Trace, max_prompt_tokens: int, max_output_tokens: int, seed: int = 0) -> Workload:
    """Shrink lengths and blocks until 95% of the requests fit the limits. The rest lose their tails."""
    requests = StoredRequests.of(trace.requests)
    prompt_factor = _factor(requests.sorted("prompt"), max_prompt_tokens)
    output_factor = _factor(requests.sorted("output"), max_output_tokens)
    return Workload(trace, prompt_factor, output_factor, max_prompt_tokens, max_output_tokens, seed)


def random_prompts(seed: int | None, prompt_tokens: int, max_tokens: int) -> Iterator[TimedPrompt]:
    """Endless prompts that share no prefix, for a closed loop."""
    rng = random.Random(seed)
    while True:
        yield TimedPrompt(0, rng.choices(range(FIRST_TOKEN, END_TOKEN), k=prompt_tokens), max_tokens)


def generated(seed: int, count: int) -> Trace:
    """Conversations at a request a second: one of a few system prompts, then turns that each extend the last."""
    block_tokens = 64
    rng, ids = random.Random(seed), counter()
    system_prompts = [tuple(next(ids) for _ in range(blocks)) for blocks in (2, 4, 6)]
    conversations: dict[int, tuple[int, ...]] = {}
    requests, now_s = [], 0.0
    for index in range(count):
        session = rng.choice(list(conversations)) if len(conversations) >= 4 and rng.random() < 0.6 else index
        history = conversations.pop(session, None) or rng.choice(system_prompts)
        blocks = history + tuple(next(ids) for _ in range(1 + int(rng.lognormvariate(1.6, 0.7))))
        prompt_tokens = len(blocks) * block_tokens + rng.randrange(block_tokens)
        requests.append(TraceRequest(now_s, prompt_tokens, 1 + int(rng.lognormvariate(5, 0.7)), blocks))
        if rng.random() < 0.65:
            conversations[session] = blocks
        now_s += rng.expovariate(1.0)
    return Trace(f"generated (seed {seed})", requests, block_tokens)


def _factor(lengths: FileArray, limit: int) -> float:
    return limit / max(percentile(lengths, FITTED_PERCENT), limit)


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
