"""The record's rollups, stored or still waiting to be. Each span is summed from the finer one when its time is over."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from planner.record import packing, spans
from planner.record.archive import Archive, Bookmark, Gap, Rollup
from planner.record.packing import Packed

_HELD = (1, 10)  # short windows read these every second, so they stay in memory
_FOR_EVER = 2**62


class Rollups:
    """One thread writes, and any may read."""

    def __init__(self, archive: Archive, rolled: int) -> None:
        self.rolled = rolled
        self._archive = archive
        self._held = {span: archive.rollups(span, -_FOR_EVER, _FOR_EVER) for span in _HELD}
        self._unstored: dict[int, list[Rollup]] = {span: [] for span in spans.SPANS}
        self._lock = threading.RLock()

    def book(self, at: int, subjects: Mapping[str, Packed]) -> None:
        """What comes late also goes to the coarser spans that have been summed without it."""
        body = packing.encode(subjects)
        with self._lock:
            for span in spans.SPANS:
                if span == 1 or at // span < self.rolled // span:
                    self._unstored[span].append(Rollup(span, at // span * span, body))

    def roll(self, now: int) -> None:
        with self._lock:
            for finer, span in pairwise(spans.SPANS):
                if (start := self.rolled // span * span) < (end := now // span * span):
                    parts = defaultdict(list)
                    for rollup in self._read(finer, start, end):
                        parts[rollup.start // span * span].append(rollup)
                    for at, own in parts.items():
                        self._unstored[span].append(Rollup(span, at, packing.encode(packing.total(own))))
            self.rolled = max(now, self.rolled)

    def between(self, start: int, end: int, coarsest: int = spans.DAY) -> list[Rollup]:
        """Both times are the edges of rollups: see `spans.widened`."""
        with self._lock:
            return [each for run in spans.cover(start, end, self.rolled, coarsest) for each in self._read(*run)]

    def store(self, bookmark: Bookmark, gaps: Sequence[Gap]) -> bool:
        """While the disk is full they wait in memory, and age there as they would on it."""
        with self._lock:
            waiting = {span: _latest(span, own) for span, own in self._unstored.items()}
            kept = {span: spans.KEPT[span] for span, own in waiting.items() if own}
            stored = self._archive.store(bookmark, [each for own in waiting.values() for each in own], gaps, kept)
            if stored:
                self._held = {span: _latest(span, own + waiting[span]) for span, own in self._held.items()}
            self._unstored = {span: [] if stored else own for span, own in waiting.items()}
            return stored

    def _read(self, span: int, start: int, end: int) -> list[Rollup]:
        stored = self._held[span] if span in _HELD else self._archive.rollups(span, start, end)
        return [each for each in (*stored, *self._unstored[span]) if start <= each.start < end]


def _latest(span: int, rollups: list[Rollup]) -> list[Rollup]:
    starts = sorted({each.start for each in rollups})[-spans.KEPT[span] :]
    return [each for each in rollups if each.start >= starts[0]]
