"""How much of the control port one caller may use."""

import asyncio
from collections import Counter

from setpoint.api import limits

AT_WORK = 32  # of a token's open requests. Routes share 40 threads, so one token must not take them all


class RateLimiter:
    """A token bucket, and a count of what is open, and the `turns` for which open requests wait."""

    def __init__(self, now: float) -> None:
        self._left, self._filled_at = float(limits.BURST_REQUESTS), now
        self._open: Counter[bool] = Counter()
        self.turns = asyncio.Semaphore(AT_WORK)

    def begin(self, now: float, is_stream: bool) -> str | None:
        """Why the request is refused. One that is not must be ended."""
        self._left = min(self._left + (now - self._filled_at) * limits.REQUESTS_PER_S, limits.BURST_REQUESTS)
        self._filled_at = now
        most, what = (limits.OPEN_STREAMS, "streams of events") if is_stream else (limits.OPEN_REQUESTS, "requests")
        if self._open[is_stream] >= most:
            return f"has {most} {what} open, which is the limit"
        if self._left < 1:
            return f"is over its limit of {limits.REQUESTS_PER_S} requests a second"
        self._left -= 1
        self._open[is_stream] += 1
        return None

    def end(self, is_stream: bool) -> None:
        self._open[is_stream] -= 1
