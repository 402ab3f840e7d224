"""How the record gets coarser with age, and which rollups make up a stretch of time."""

import math
from collections.abc import Iterator
from itertools import pairwise

MINUTE, HOUR, DAY = 60, 3600, 86400
AGES = {1: 2 * MINUTE, 10: 15 * MINUTE, MINUTE: 2 * HOUR, 10 * MINUTE: 25 * HOUR}
AGES |= {HOUR: 4 * DAY, 6 * HOUR: 32 * DAY, DAY: 400 * DAY}
"""By span, up to which age the record is that fine."""

SPANS = list(AGES)
KEPT = {span: (AGES[span] + coarser) // span + 1 for span, coarser in pairwise([*SPANS, DAY])}
"""How many rollups of each span stay. Since it is a count, no jump of the clock can delete any."""


def finest(age_s: float) -> int:
    return next((span for span, oldest in AGES.items() if age_s <= oldest), DAY)


def widened(start: float, end: float, now: float) -> tuple[int, int]:
    """Out to the edges of the rollups that the two times fall in."""
    before, after = finest(now - start), finest(now - end)
    return math.floor(start / before) * before, math.ceil(end / after) * after


def cover(start: int, end: int, rolled: int, coarsest: int = DAY) -> Iterator[tuple[int, int, int]]:
    """As runs of (span, start, end): the coarsest spans that fit, and finer ones towards both edges."""
    span = coarsest
    first, last = -(-start // span) * span, (end if span == 1 else min(end, rolled)) // span * span
    if span == 1:
        if start < end:
            yield span, start, end
        return
    finer = SPANS[SPANS.index(span) - 1]
    if first >= last:
        yield from cover(start, end, rolled, finer)
        return
    yield from cover(start, first, rolled, finer)
    yield span, first, last
    yield from cover(last, end, rolled, finer)
