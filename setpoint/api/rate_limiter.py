"""How much of the control port one caller may use."""

import asyncio
from collections import Counter

from setpoint.api import limits

MAX_RUNNING = 32  # handlers of one token. Routes share 40 threads, so one token must not take them all


class RateLimiter:
    """One caller's token bucket, its count of open requests, and the `slots` in which its handlers may run."""

    def __init__(self, now: float) -> None:
        self._left, self._filled_at = float(limits.BURST_REQUESTS), now
        self._open: Counter[bool] = Counter()
        self.slots = asyncio.Semaphore(MAX_RUNNING)

    def begin(self, now: float, is_stream: bool) -> str | None:
        """Returns why the request is refused, or None. Call `end` for every request that is not refused."""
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
