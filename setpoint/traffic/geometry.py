"""The shape of a trace, and what that shape asks of a server."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from setpoint.traffic.external_sort import FileArray
from setpoint.traffic.reuse import HitCurve, reuse_of
from setpoint.traffic.traces import StoredRequests, Trace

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


def percentile(values: Sequence[float] | FileArray, percent: float) -> float:
    """By nearest rank, so that a request that never ended may count as infinite. A FileArray must be sorted."""
    ordered = values if isinstance(values, FileArray) else sorted(values)
    return float(ordered[math.ceil(len(ordered) * percent / 100) - 1])


def spread(values: Sequence[float] | FileArray) -> dict[str, float]:
    """Percentiles, or an empty mapping for no values."""
    ranks = {"p50": 50, "p95": 95, "max": 100}
    return {name: percentile(values, rank) for name, rank in ranks.items() if len(values)}


def measure(trace: Trace) -> tuple[Geometry, HitCurve | None]:
    """A trace that names no blocks has no curve."""
    requests = StoredRequests.of(trace.requests)
    curve, pauses = reuse_of(requests)
    prompts, outputs = requests.sorted("prompt"), requests.sorted("output")
    geometry = Geometry(
        requests=len(requests),
        duration_s=trace.duration_s,
        requests_per_s=len(requests) / trace.duration_s if trace.duration_s else None,
        busiest_second=_busiest_second(requests),
        prompt_tokens=spread(prompts),
        output_tokens=spread(outputs),
        prompt_to_output=_total(prompts) / max(1, _total(outputs)),
        continuations=len(pauses),
        pause_s=spread(pauses),
        paused_conversations=_total(pauses) / trace.duration_s if len(pauses) and trace.duration_s else None,
    )
    return geometry, curve if trace.block_tokens else None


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


def _total(values: FileArray) -> float:
    return sum(float(part.sum(dtype=np.float64)) for part in values.parts())


def _busiest_second(requests: StoredRequests) -> int:
    most, last_second, last_count = 0, -1.0, 0
    for part in requests.rows.parts():
        seconds, counts = np.unique(np.floor(part["time_s"]), return_counts=True)
        if seconds[0] == last_second:
            counts[0] += last_count
        most, last_second, last_count = max(most, int(counts.max())), seconds[-1], counts[-1]
    return most
