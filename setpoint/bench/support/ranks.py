"""The percentile that the benchmarks report."""

from collections.abc import Sequence

from setpoint.traffic import geometry


def percentile(values: Sequence[float], percent: float) -> float:
    """Nearest rank, so that a request that never ended may count as infinite."""
    return geometry.percentile(sorted(values), percent)
