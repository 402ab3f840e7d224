"""Numbers what the gateway reports and keeps it a while, so that a report that never arrived is not lost."""

import secrets
from collections import deque

from engine.gateway import limits
from engine.reports import ClassSecond, Cursor


class ReportBuffer:
    def __init__(self) -> None:
        self.cursor = Cursor(secrets.token_hex(8), 0)
        self._batches: deque[list[ClassSecond]] = deque(maxlen=limits.BATCHES_KEPT)

    def add(self, seconds: list[ClassSecond]) -> None:
        if seconds:
            self.cursor = self.cursor._replace(batch=self.cursor.batch + 1)
            for second in seconds:
                second.batch = self.cursor.batch
            self._batches.append(seconds)

    def after(self, acknowledged: Cursor) -> list[ClassSecond]:
        return acknowledged.unheard(self.cursor.run, [second for batch in self._batches for second in batch])
