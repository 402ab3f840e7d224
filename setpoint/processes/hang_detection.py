"""Tells a process that hangs from one that is slow, or starved of the processor."""

from dataclasses import dataclass
from typing import NamedTuple

STOPPED_S = 5.0
IDLE_S = 30.0
BUSY_S = 300.0
_LONGEST_GAP_S = 4.0  # of a longer one the watcher was not running either, as when a machine is suspended
_SOME_WORK_S = 0.05


class Pulse(NamedTuple):
    """One look at a process."""

    at: float
    answers: bool | None  # None while it is loading, and has no socket yet
    stopped: bool
    cpu_s: float


@dataclass
class Vitals:
    has_listened: bool = False
    _last_at: float | None = None
    _cpu_s: float = 0.0
    _stopped_s: float = 0.0
    _silent_s: float = 0.0
    _idle_s: float = 0.0

    def hang(self, pulse: Pulse) -> str | None:
        """How it hangs, if it does. Loading may take any time, and may be spent waiting for another worker."""
        gap_s = 0.0 if self._last_at is None else min(pulse.at - self._last_at, _LONGEST_GAP_S)
        self._last_at, silent = pulse.at, pulse.answers is False
        self.has_listened |= pulse.answers is not None
        self._stopped_s = self._stopped_s + gap_s if pulse.stopped and not pulse.answers else 0.0
        self._silent_s = self._silent_s + gap_s if silent else 0.0
        self._idle_s += gap_s
        if not silent or pulse.cpu_s - self._cpu_s >= _SOME_WORK_S:
            self._idle_s, self._cpu_s = 0.0, pulse.cpu_s
        if self._stopped_s >= STOPPED_S:
            return f"was stopped for {STOPPED_S:g} s"
        if self._idle_s >= IDLE_S:
            return f"neither answered nor worked for {IDLE_S:g} s"
        return f"did not answer for {BUSY_S:g} s" if self._silent_s >= BUSY_S else None
