"""Runs one round of planning at a time beside the control loop, and drops one whose premises have changed."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime

from planner.model.plan import Trigger
from planner.propose.graph import Advisor
from planner.propose.proposal import Proposal, propose
from planner.propose.replicas.rounds import completed
from planner.propose.situation import Situation

LEISURE = 4  # while objectives hold, rest this many times as long as each run of the twin took
Spawn = Callable[[Callable[[], Proposal]], Future[Proposal]]
log = logging.getLogger(__name__)


class _Dropped(Exception):
    pass


def in_thread(work: Callable[[], Proposal]) -> Future[Proposal]:
    """A daemon, unlike an executor's threads, so that a hung model cannot hold up a stop."""
    future: Future[Proposal] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="planning", daemon=True).start()
    return future


class Rounds:
    def __init__(self, advisor: Advisor | None, spawn: Spawn = in_thread, leisure: float = LEISURE) -> None:
        self._advisor, self._spawn, self._leisure = advisor, spawn, leisure
        self._future: Future[Proposal] | None = None
        self._dropped = threading.Event()
        self._trigger: Trigger | None = None

    @property
    def running(self) -> bool:
        return self._future is not None

    @property
    def at_leisure(self) -> bool:
        return self.running and self._trigger == "optimize"

    def start(self, situation: Situation, trigger: Trigger, at: datetime) -> None:
        dropped = self._dropped = threading.Event()
        self._trigger = trigger
        worked_s: float | None = None

        def pause() -> None:
            nonlocal worked_s
            busy_s, worked_s = time.thread_time() - (worked_s or time.thread_time()), time.thread_time()
            if dropped.wait(self._leisure * busy_s if trigger == "optimize" else 0):
                raise _Dropped

        def work() -> Proposal:
            return completed(propose(situation, trigger, at, self._advisor, pause), situation, trigger, at, pause)

        self._future = self._spawn(work)

    def drop(self) -> None:
        self._dropped.set()
        self._future = None

    def result(self) -> Proposal | None:
        """Once, when the round has ended. A fault in planning must not end assurance, so it reads as no remedy."""
        if self._future is None or not self._future.done():
            return None
        future, self._future = self._future, None
        if error := future.exception():
            log.error("planning failed", exc_info=error)
            return Proposal(stuck="planning failed; see the server's log")
        return future.result()
