"""The shape of a trace, and what that shape asks of a server."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.working_set import HitCurve
from setpoint.traffic.traces import Trace

PREFILL_BOUND_RATIO = 10
WORTHWHILE_HIT_RATE = 0.1
LONG_PAUSE_S = 5.0
KNEE = 0.9  # of the best hit rate; the rest costs far more memory than it is worth


@dataclass(frozen=True)
class Geometry:
    requests: int
    duration_s: float
    requests_per_s: float | None
    busiest_second: int  # requests in it
    prompt_tokens: dict[str, float]
    output_tokens: dict[str, float]
    prompt_to_output: float
    continuations: int  # requests with at least half of their blocks seen before
    pause_s: dict[str, float]  # from the last use of those blocks
    paused_conversations: float | None  # on average, at any moment


def spread(values: Sequence[float]) -> dict[str, float]:
    """Nearest-rank percentiles, or nothing of nothing."""
    if not values:
        return {}
    ranks = {"p50": 50, "p95": 95, "max": 100}
    return {name: float(np.percentile(values, rank, method="inverted_cdf")) for name, rank in ranks.items()}


def measure(trace: Trace) -> Geometry:
    prompts = [request.prompt_tokens for request in trace.requests]
    outputs = [request.output_tokens for request in trace.requests]
    pauses = _pauses(trace)
    return Geometry(
        requests=len(prompts),
        duration_s=trace.duration_s,
        requests_per_s=len(prompts) / trace.duration_s if trace.duration_s else None,
        busiest_second=max(Counter(int(request.arrival_s) for request in trace.requests).values()),
        prompt_tokens=spread(prompts),
        output_tokens=spread(outputs),
        prompt_to_output=sum(prompts) / max(1, sum(outputs)),
        continuations=len(pauses),
        pause_s=spread(pauses),
        paused_conversations=sum(pauses) / trace.duration_s if pauses and trace.duration_s else None,
    )


def advise(geometry: Geometry, curve: HitCurve | None) -> list[str]:
    advice = []
    reused = curve is not None and curve.best >= WORTHWHILE_HIT_RATE
    if geometry.prompt_to_output > PREFILL_BOUND_RATIO:
        lever = "prefix caching comes first" if reused or curve is None else "faster prefill comes first"
        advice.append(f"Input is {geometry.prompt_to_output:.0f} times the output, so {lever}.")
    if curve is None:
        advice.append("This trace names no prefix blocks, so it can't give hit rates.")
    elif reused:
        knee = curve.working_set(KNEE * curve.best)
        advice.append(f"{knee:,} blocks give {KNEE:.0%} of all that a cache can; more adds little.")
    else:
        advice.append(f"At most {curve.best:.1%} of the blocks can hit, so a larger cache will not help.")
    if reused and (pause_s := geometry.pause_s.get("p50", 0)) >= LONG_PAUSE_S:
        advice.append(f"Conversations come back after {pause_s:.0f}s (median): a host tier can hold them that long.")
    return advice


def _pauses(trace: Trace) -> list[float]:
    used_at: dict[int, float] = {}
    pauses = []
    for request in trace.requests:
        # A block's id stands for all the text before it too, so the middle block tells of the whole first half.
        if request.blocks and (last_s := used_at.get(request.blocks[len(request.blocks) // 2])) is not None:
            pauses.append(request.arrival_s - last_s)
        used_at.update(dict.fromkeys(request.blocks, request.arrival_s))
    return pauses
