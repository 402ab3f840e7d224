"""Holds a class or a tenant to its rates: output tokens by delaying them, and all else by refusing requests."""

import asyncio
import bisect
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

_EXACT_WINDOWS_S = (10, 60)
_MAX_SPAN_S = 86400.0

# The burst and the headroom cancel over five seconds, so any longer window is under the cap.
_BURST_S = 0.1
_FILL = 0.98
_TICK_S = (0.005, 0.25)  # the longer one bounds how late a changed cap is noticed


class SlidingWindowLimiter:
    """The times of admitted requests. A token bucket would let a window exceed the cap by the bucket's size."""

    def __init__(self) -> None:
        self._times: list[float] = []

    def wait_s(self, now: float, rate: float, count: int = 1) -> float:
        """Until so many requests may come at once. More than a window holds must find it empty."""
        if rate * _MAX_SPAN_S < 1:
            return _EXACT_WINDOWS_S[-1]
        rules, times = _rules(rate), self._times
        del times[: bisect.bisect(times, now - max(span for _, span in rules))]
        wait_s = 0.0
        for most, span in rules:
            if len(times) >= (blocking := max(most - count + 1, 1)):
                wait_s = max(wait_s, times[-blocking] + span - now)
        return wait_s

    def add(self, now: float, rate: float, count: int = 1) -> list[float]:
        """Returns the times under which they count. Those beyond the burst take the turns that follow."""
        times = [now + (index / rate if index >= math.ceil(rate) else 0) for index in range(count)]
        for at in times:
            bisect.insort(self._times, at)
        return times

    def forget(self, times: list[float]) -> None:
        for at in times:
            if at in self._times:
                self._times.remove(at)

    def is_empty(self, now: float, rate: float) -> bool:
        self.wait_s(now, rate)
        return not self._times


def _rules(rate: float) -> list[tuple[int, float]]:
    """Pairs of (at most so many requests, in any span of so many seconds)."""
    burst = math.ceil(rate)
    rules = [(burst, burst / rate)]
    # A rate that is not whole needs a rule for each usual window, where rounding down costs under a tenth of it.
    for span in _EXACT_WINDOWS_S if rate != burst else ():
        most = math.floor(round(rate * span, 9))
        if most >= 0.9 * rate * span:
            rules.append((most, span))
    return rules


class LeakyBucket:
    """What was used and is not yet covered by a rate. One request may overfill it, and the next ones then wait."""

    def __init__(self) -> None:
        self._level = self._at = 0.0

    def level(self, now: float, rate: float) -> float:
        return max(self._level - (now - self._at) * rate, 0)

    def add(self, now: float, rate: float, amount: float) -> None:
        self._level, self._at = self.level(now, rate) + amount, now


class Paced(Protocol):
    def release(self) -> None:
        """Pass on the oldest held token."""

    def cut_off(self) -> None:
        """The cap is now 0, so the held tokens would wait for ever."""


class Pacer:
    """Releases the tokens of its requests at its rate, taking the requests in turn.

    A tenant's pacer releases them to its class's, which is `then`.
    """

    def __init__(self, rate: Callable[[], float | None], then: "Pacer | None" = None) -> None:
        self._rate, self._then = rate, then
        self._held: dict[Paced, int] = {}
        self._credit = 0.0
        self._filled_at = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    @property
    def backlog(self) -> int:
        return sum(self._held.values())

    def offer(self, request: Paced) -> None:
        """The request holds one more token."""
        self._held[request] = self._held.get(request, 0) + 1
        if self._timer is None:
            self._run()

    def withdraw(self, request: Paced) -> None:
        self._held.pop(request, None)
        if self._then:
            self._then.withdraw(request)

    def _run(self) -> None:
        self._timer = None
        rate = self._rate()
        if rate is None:
            while self._held:
                self._release_next()
        elif rate == 0:
            while self._held:
                self._held.popitem()[0].cut_off()
        else:
            self._release_at(rate)

    def _release_at(self, rate: float) -> None:
        now = time.monotonic()
        self._credit = min(self._credit + (now - self._filled_at) * rate * _FILL, max(1, rate * _BURST_S))
        self._filled_at = now
        while self._held and self._credit >= 1:
            self._credit -= 1
            self._release_next()
        if self._held:
            wait = min(max((1 - self._credit) / (rate * _FILL), _TICK_S[0]), _TICK_S[1])
            self._timer = asyncio.get_running_loop().call_later(wait, self._run)

    def _release_next(self) -> None:
        request = next(iter(self._held))
        if left := self._held.pop(request) - 1:
            self._held[request] = left
        if self._then:
            self._then.offer(request)
        else:
            request.release()


@dataclass(frozen=True)
class _Forwarded:
    request: Paced
    to: Pacer

    def release(self) -> None:
        self.to.offer(self.request)

    def cut_off(self) -> None:
        self.request.cut_off()


class PacerChain(Pacer):
    """Holds a request to two pacers that are otherwise apart. It has no rate of its own."""

    def __init__(self, first: Pacer, second: Pacer) -> None:
        super().__init__(lambda: None)
        self._first, self._second = first, second

    def offer(self, request: Paced) -> None:
        self._first.offer(_Forwarded(request, self._second))

    def withdraw(self, request: Paced) -> None:
        self._first.withdraw(_Forwarded(request, self._second))
        self._second.withdraw(request)
