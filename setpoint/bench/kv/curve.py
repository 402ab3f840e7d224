"""The capacity curve beside a plain LRU cache, and how its time grows with the trace."""

import json
import tempfile
import time
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from engine.knobs import BLOCK_TOKENS
from engine.kv.reuse import ReuseEstimator
from setpoint.bench.support.parts import PartResult
from setpoint.traffic.reuse import HitCurve, reuse_of
from setpoint.traffic.traces import StoredRequests, Trace, open_trace, read_trace

SHARES = (1 / 128, 1 / 32, 1 / 8, 1 / 2)  # of the distinct blocks
COPIES = 10
Prompts = Sequence[Sequence[int]]


def measure(conversations: Path, sessions: Path) -> PartResult:
    (once_s, curve), trace = _timed(conversations), read_trace(conversations)
    with tempfile.TemporaryDirectory() as folder:
        _write_copies(trace, curve.distinct_blocks, longer := Path(folder, "longer.jsonl"))
        longer_s = _timed(longer)[0]
    figures: dict[str, float] = {"seconds": once_s, "seconds_tenfold": longer_s, "growth": longer_s / once_s}
    errors = []
    measured = {"conversations": (trace, curve), "sessions": (read_trace(sessions), _timed(sessions)[1])}
    for name, (each, exact) in measured.items():
        prompts = [request.blocks for request in each.requests]
        sizes = [1 << round(share * exact.distinct_blocks).bit_length() for share in SHARES]
        errors.append(max(abs(exact.hit_rate(size) - plain_lru(prompts, size)) for size in sizes))
        figures[f"{name}_error"] = errors[-1]
        online = zip(sizes, _online(prompts, sizes), strict=True)
        figures[f"{name}_online_error"] = max(abs(exact.hit_rate(size) - rate) for size, rate in online)
    met = max(errors) <= 0.001 and once_s < 10 and longer_s <= 15 * once_s
    return PartResult(
        "equal to LRU within 0.001, in under 10 s, and ten times the trace in 15 times that", met, figures
    )


def plain_lru(prompts: Prompts, capacity: int) -> float:
    cache: OrderedDict[int, None] = OrderedDict()
    hits = 0
    for prompt in prompts:
        hits += next((count for count, block in enumerate(prompt) if block not in cache), len(prompt))
        for block in reversed(prompt):
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > capacity:
            cache.popitem(last=False)
    return hits / sum(map(len, prompts))


def _online(prompts: Prompts, sizes: list[int]) -> list[float]:
    """The hit rate at each size, by the online estimator that workers run."""
    estimator = ReuseEstimator()
    key_of = {block: sha256(block.to_bytes(8)).digest() for block in {each for prompt in prompts for each in prompt}}
    for prompt in prompts:
        keys = [key_of[block] for block in prompt]
        estimator.look_up(keys, len(keys) * BLOCK_TOKENS, "all")
        estimator.touch(keys, "all")
    reuse = estimator.take()["all"]
    return [sum(tokens for least, tokens in reuse.shared.items() if least <= size) / reuse.tokens for size in sizes]


def _timed(path: Path) -> tuple[float, HitCurve]:
    """Computes the curve as `setpoint capacity` does. The time includes reading the file."""
    started = time.perf_counter()
    curve = reuse_of(StoredRequests.of(open_trace(path).requests)).curve
    return time.perf_counter() - started, curve


def _write_copies(trace: Trace, distinct: int, path: Path) -> None:
    """Writes simultaneous copies of the trace that share no block, as if it had ten times the users."""
    with path.open("w") as file:
        for request in trace.requests:
            lengths = {"input_length": request.prompt_tokens, "output_length": request.output_tokens}
            for copy in range(COPIES):
                blocks = [copy * distinct + block for block in request.blocks]
                print(
                    json.dumps({"timestamp": round(1000 * request.arrival_s), **lengths, "hash_ids": blocks}), file=file
                )
