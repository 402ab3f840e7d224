"""Tells a process that hangs from one that is slow, or starved of the processor."""

from dataclasses import dataclass
from typing import NamedTuple

STOPPED_S = 5.0
IDLE_S = 30.0
BUSY_S = 300.0
_LONGEST_GAP_S = 4.0  # in a longer gap the supervisor did not run either, as on a suspended machine
_SOME_WORK_S = 0.05


class Probe(NamedTuple):
    """What one liveness probe found."""

    at: float
    answers: bool | None  # None while it is loading, and has no socket yet
    stopped: bool
    cpu_s: float


@dataclass
class HangDetector:
    has_listened: bool = False
    _last_at: float | None = None
    _cpu_s: float = 0.0
    _stopped_s: float = 0.0
    _silent_s: float = 0.0
    _idle_s: float = 0.0

    def observe(self, probe: Probe) -> str | None:
        """Returns how the process hangs, if it does. Loading has no time limit: it may wait for another worker."""
        gap_s = 0.0 if self._last_at is None else min(probe.at - self._last_at, _LONGEST_GAP_S)
        self._last_at, silent = probe.at, probe.answers is False
        self.has_listened |= probe.answers is not None
        self._stopped_s = self._stopped_s + gap_s if probe.stopped and not probe.answers else 0.0
        self._silent_s = self._silent_s + gap_s if silent else 0.0
        self._idle_s += gap_s
        if not silent or probe.cpu_s - self._cpu_s >= _SOME_WORK_S:
            self._idle_s, self._cpu_s = 0.0, probe.cpu_s
        if self._stopped_s >= STOPPED_S:
            return f"was stopped for {STOPPED_S:g} s"
        if self._idle_s >= IDLE_S:
            return f"neither answered nor worked for {IDLE_S:g} s"
        return f"did not answer for {BUSY_S:g} s" if self._silent_s >= BUSY_S else None
