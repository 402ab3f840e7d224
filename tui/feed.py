"""One question that is put to the server again and again, and how far its last answer can be trusted."""

import math
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tui.desk import Desk, cause_of

STALE_AFTER_S = 5.0
RETRY_S = 5.0  # at the latest, for a feed that rests between its questions

_Answer = TypeVar("_Answer")


class Feed(Generic[_Answer]):
    """At most one request is out, so a slow server is never sent a pile of them.

    `question` runs on the console's thread and returns what to run off it. `changed` follows every outcome.
    """

    def __init__(
        self,
        desk: Desk,
        question: Callable[[], Callable[[], _Answer]],
        show: Callable[[_Answer], None],
        changed: Callable[[], None],
        rest_s: float = 0.0,
    ) -> None:
        self._desk, self._question, self._show, self._changed, self._rest_s = desk, question, show, changed, rest_s
        self.error = ""
        self._answered_at = self._settled_at = -math.inf
        self._asking = self._again = False

    @property
    def answered(self) -> bool:
        return self._answered_at > -math.inf

    @property
    def stale_s(self) -> float | None:
        """The age of the last answer, once it can no longer be trusted."""
        age_s = time.monotonic() - self._answered_at
        return age_s if self.answered and (self.error or age_s > 2 * self._rest_s + STALE_AFTER_S) else None

    def poll(self) -> None:
        rest_s = min(self._rest_s, RETRY_S) if self.error else self._rest_s
        if not self._asking and time.monotonic() - self._settled_at >= rest_s:
            self.refresh()

    def refresh(self) -> None:
        """For when the answer has changed: one that is already on its way does not count."""
        self._again = self._asking
        if not self._asking:
            self._asking = True
            self._desk.call(self._question(), self._seen, lambda error: self._settle(cause_of(error)))

    def _seen(self, answer: _Answer) -> None:
        self._answered_at = time.monotonic()
        self._show(answer)
        self._settle("")

    def _settle(self, error: str) -> None:
        self._asking, self.error, self._settled_at = False, error, time.monotonic()
        self._changed()
        if self._again:
            self.refresh()
