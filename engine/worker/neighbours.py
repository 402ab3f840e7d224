"""Keeps priority across the workers of different models on one machine.

Each worker posts the highest priority that it has work for, in a small file of its own. Before a step it reads the
others' files. While another model has more urgent work on the same device, it runs only for its minimum share of the
time. A step that has begun is never interrupted.
"""

import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from engine.knobs import ClassKnobs

CLAIM_S = 2.0  # a claim that is not renewed lapses, so a worker that was killed holds nobody up
_LIST_EVERY_S = 1.0
_GATEWAY_THREADS = 1
_SUFFIX = ".claim"
_LAYOUT = struct.Struct("IIIId")


class _Claim(NamedTuple):
    pool: int  # this and the device are checksums of their names
    device: int
    threads: int
    priority: int
    until: float


class Neighbours:
    """For the engine's thread. On a CPU, a worker gives way only if the busy workers want more cores than there are."""

    def __init__(
        self,
        folder: Path,
        name: str,
        pool: str,
        device: str,
        threads: int,
        cores: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._path, self._clock = folder / f"{name}{_SUFFIX}", clock
        self._own = _Claim(zlib.crc32(pool.encode()), zlib.crc32(device.encode()), threads, 0, 0.0)
        self._spare_threads = cores - threads - _GATEWAY_THREADS if device == "cpu" else 0
        self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        self._others: dict[Path, int] = {}
        self._listed_at = -_LIST_EVERY_S
        self._step_began: float | None = None
        self._step_s = 0.0  # of the latest step
        self._waiting_since: float | None = None
        self.rest()

    def rest(self) -> None:
        """The worker has nothing to do."""
        self._end_step(self._clock())
        self._waiting_since = None
        self._post(self._own)

    def may_step(self, classes: Sequence[ClassKnobs]) -> bool:
        """`classes` are those with work. If it says no, ask again soon."""
        now, priority = self._clock(), max((each.priority for each in classes), default=0)
        self._end_step(now)
        self._post(self._own._replace(priority=priority, until=now + CLAIM_S))
        if classes and self._is_outranked(priority, now):
            if self._waiting_since is None:
                self._waiting_since = now
            share = max(each.floor for each in classes)
            if share * (now - self._waiting_since + self._step_s) < self._step_s:
                return False
        self._step_began, self._waiting_since = now, None
        return True

    def _end_step(self, now: float) -> None:
        if self._step_began is not None:
            self._step_s, self._step_began = now - self._step_began, None

    def _is_outranked(self, priority: int, now: float) -> bool:
        own = self._own
        busy = [
            each for each in self._claims(now) if each.device == own.device and now < each.until <= now + 2 * CLAIM_S
        ]
        is_crowded = sum(each.threads for each in busy) > self._spare_threads
        return is_crowded and any(each.pool != own.pool and each.priority > priority for each in busy)

    def _claims(self, now: float) -> Iterator[_Claim]:
        if now - self._listed_at >= _LIST_EVERY_S:
            self._listed_at = now
            for path in {*self._path.parent.glob(f"*{_SUFFIX}")} - {self._path, *self._others}:
                with suppress(OSError):
                    self._others[path] = os.open(path, os.O_RDONLY)
        for file in self._others.values():
            if len(data := os.pread(file, _LAYOUT.size, 0)) == _LAYOUT.size:
                yield _Claim(*_LAYOUT.unpack(data))

    def _post(self, claim: _Claim) -> None:
        with suppress(OSError):  # a full disk must not stop the engine
            os.pwrite(self._file, _LAYOUT.pack(*claim), 0)
