"""Sends heartbeats, and ends the worker once it has drained or when its engine hangs."""

import asyncio
import logging
import time
from collections.abc import Callable

from engine.messages import DRAIN_S
from engine.process import heap
from engine.worker.requests import RequestServer
from engine.worker.thread import EngineThread

HEARTBEAT_S = 2.0
STUCK_HEARTBEATS = 300  # during one step. Counted, not timed, so that a suspended machine does not look hung
_DRAIN_POLL_S = 0.05
log = logging.getLogger(__name__)


class Watchdog:
    """Runs on the sockets' thread, which keeps going when the engine's thread hangs."""

    def __init__(self, thread: EngineThread, requests: RequestServer, end: Callable[[int], object]) -> None:
        self._thread, self._requests, self._end = thread, requests, end
        self._iteration: int | None = None
        self._heartbeats = 0

    def heartbeat(self) -> None:
        iteration = self._thread.iteration
        is_same_step = iteration is not None and iteration == self._iteration
        self._heartbeats = self._heartbeats + 1 if is_same_step else 0
        self._iteration = iteration
        if self._heartbeats >= STUCK_HEARTBEATS:
            log.error("one step has taken %d s, so the engine is taken for stuck", STUCK_HEARTBEATS * HEARTBEAT_S)
            self._end(1)
            return
        if iteration is None:  # or the buffers of the largest burst so far would be kept for good
            heap.trim()
        self._requests.send_heartbeats()
        self._requests.announce_role()  # a role on probation may have expired
        asyncio.get_running_loop().call_later(HEARTBEAT_S, self.heartbeat)

    def drain(self, deadline: float | None = None) -> None:
        """A service manager may signal every process at once, so the gateway's own drain is not enough."""
        deadline, later = deadline or time.monotonic() + DRAIN_S, asyncio.get_running_loop().call_later
        if len(self._requests) and time.monotonic() < deadline:
            later(_DRAIN_POLL_S, self.drain, deadline)
        else:
            later(_DRAIN_POLL_S, self._end, 0)  # the last outputs leave meanwhile
