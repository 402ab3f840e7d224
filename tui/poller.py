"""Polls one route of the server, and tracks whether its last answer is stale."""

import math
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tui.session import ConsoleSession, error_text

STALE_AFTER_S = 5.0
RETRY_S = 5.0  # after an error, also for a poller with a longer interval

_Answer = TypeVar("_Answer")


class Poller(Generic[_Answer]):
    """At most one request is out, so a slow server is never sent a pile of them.

    `request` runs on the console's thread and returns what to run off it. `changed` follows every outcome.
    """

    def __init__(
        self,
        session: ConsoleSession,
        request: Callable[[], Callable[[], _Answer]],
        show: Callable[[_Answer], None],
        changed: Callable[[], None],
        interval_s: float = 0.0,
    ) -> None:
        self._session, self._interval_s = session, interval_s
        self._request, self._show, self._changed = request, show, changed
        self.error = ""
        self._answered_at = self._finished_at = -math.inf
        self._in_flight = self._repeat = False

    @property
    def answered(self) -> bool:
        return self._answered_at > -math.inf

    @property
    def stale_s(self) -> float | None:
        """The age of the last answer, once it can no longer be trusted."""
        age_s = time.monotonic() - self._answered_at
        return age_s if self.answered and (self.error or age_s > 2 * self._interval_s + STALE_AFTER_S) else None

    def poll(self) -> None:
        interval_s = min(self._interval_s, RETRY_S) if self.error else self._interval_s
        if not self._in_flight and time.monotonic() - self._finished_at >= interval_s:
            self.refresh()

    def refresh(self) -> None:
        """Asks now. If a request is in flight, another follows it, since its answer may be out of date."""
        self._repeat = self._in_flight
        if not self._in_flight:
            self._in_flight = True
            self._session.call(self._request(), self._on_answer, lambda error: self._finish(error_text(error)))

    def _on_answer(self, answer: _Answer) -> None:
        self._answered_at = time.monotonic()
        self._show(answer)
        self._finish("")

    def _finish(self, error: str) -> None:
        self._in_flight, self.error, self._finished_at = False, error, time.monotonic()
        self._changed()
        if self._repeat:
            self.refresh()
