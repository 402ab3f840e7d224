"""Whether a series of readings is flat."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Trend(NamedTuple):
    early: float
    late: float
    peak: float
    per_hour: float

    def is_flat(self, allowance: float) -> bool:
        return self.late - self.early <= allowance


def trend(readings: Sequence[tuple[float, float]]) -> Trend:
    """Compares the medians of the first and last quarter of (second, value) pairs, so a brief peak is no growth."""
    quarter = max(len(readings) // 4, 1)
    (early_s, early), (late_s, late) = (
        map(statistics.median, zip(*part, strict=True)) for part in (readings[:quarter], readings[-quarter:])
    )
    return Trend(early, late, max(value for _, value in readings), 3600 * (late - early) / max(late_s - early_s, 1))
