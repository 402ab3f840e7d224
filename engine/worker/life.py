"""Shows that a worker lives, and ends it: once it has drained, or when its engine is stuck."""

import asyncio
import logging
import time
from collections.abc import Callable

from engine.gateway.limits import DRAIN_S
from engine.process import heap
from engine.worker.requests import Requests
from engine.worker.runner import Runner

BEAT_S = 2.0
STUCK_BEATS = 300  # in one step. Beats, not the clock, so that a machine that was suspended is not taken for stuck
_DRAIN_POLL_S = 0.05
log = logging.getLogger(__name__)


class Life:
    """Lives on the sockets' thread, which goes on answering when the engine's does not."""

    def __init__(self, runner: Runner, requests: Requests, end: Callable[[int], object]) -> None:
        self._runner, self._requests, self._end = runner, requests, end
        self._turn: int | None = None
        self._beats = 0

    def beat(self) -> None:
        turn = self._runner.turn
        self._turn, self._beats = turn, self._beats + 1 if turn is not None and turn == self._turn else 0
        if self._beats >= STUCK_BEATS:
            log.error("one step has taken %d s, so the engine is taken for stuck", STUCK_BEATS * BEAT_S)
            self._end(1)
            return
        if turn is None:  # or the buffers of the largest burst so far would be kept for good
            heap.trim()
        self._requests.reassure()
        self._requests.announce()  # a role on probation may have expired
        asyncio.get_running_loop().call_later(BEAT_S, self.beat)

    def drain(self, deadline: float | None = None) -> None:
        """A service manager may signal every process at once, so the gateway's own drain is not enough."""
        deadline, later = deadline or time.monotonic() + DRAIN_S, asyncio.get_running_loop().call_later
        if len(self._requests) and time.monotonic() < deadline:
            later(_DRAIN_POLL_S, self.drain, deadline)
        else:
            later(_DRAIN_POLL_S, self._end, 0)  # the last outputs leave meanwhile
