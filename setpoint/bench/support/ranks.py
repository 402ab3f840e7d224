"""The percentile that the benchmarks report."""

import math
from collections.abc import Sequence


def percentile(values: Sequence[float], percent: float) -> float:
    """Nearest rank, so that a request that never ended may count as infinite."""
    return sorted(values)[max(math.ceil(percent / 100 * len(values)), 1) - 1]
