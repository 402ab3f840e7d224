import bisect
import random
from types import SimpleNamespace

import pytest

from engine.gateway.admission import rates
from engine.gateway.admission.rates import Pacer, SlidingWindowLimiter


def busiest(times, window_s):
    return max(bisect.bisect_left(times, start + window_s - 1e-6) - index for index, start in enumerate(times))


@pytest.mark.parametrize("rate", [0.2, 1, 100 / 60, 2.5, 5, 40])
def test_no_window_has_more_requests_than_the_cap_and_pressure_fills_it(rate):
    log, now, admitted, chance = SlidingWindowLimiter(), 0.0, [], random.Random(1)
    while now < 300:
        now += chance.expovariate(20 * rate)
        if log.wait_s(now, rate) == 0:
            log.add(now, rate)
            admitted.append(now)
    for window_s in 10, 30, 60:
        assert busiest(admitted, window_s) <= rate * window_s
    assert len(admitted) >= 0.9 * rate * 300


def test_a_refused_request_is_told_when_it_would_get_in():
    log = SlidingWindowLimiter()
    log.add(100, 0.25)
    assert [log.wait_s(now, 0.25) for now in (101, 104)] == [3, 0]


@pytest.mark.parametrize(("rate", "prompts"), [(1, 32), (10, 32), (10, 4), (2.5, 7)])
def test_requests_with_many_prompts_get_the_cap_in_prompts(rate, prompts):
    log, admitted = SlidingWindowLimiter(), 0
    for tick in range(10_000):
        if not log.wait_s(tick / 100, rate, prompts):
            admitted += len(log.add(tick / 100, rate, prompts))
    assert 0.75 * rate * 100 <= admitted <= rate * 100 + prompts


@pytest.mark.parametrize("rate", [2, 30, 2000])
def test_tokens_are_paced_just_under_the_cap_and_in_turn(rate, monkeypatch):
    clock, timers = SimpleNamespace(now=0.0), []
    loop = SimpleNamespace(call_later=lambda wait, call: timers.append((wait, call)) or "a handle")
    monkeypatch.setattr(rates, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(rates, "asyncio", SimpleNamespace(get_running_loop=lambda: loop))

    class Request:
        def __init__(self):
            self.times = []

        def release(self):
            self.times.append(clock.now)

    pacer, long, short = Pacer(lambda: rate), Request(), Request()
    for request in [long] * (rate * 50) + [short] * (rate * 10):
        pacer.offer(request)
    while timers:
        wait, call = timers.pop()
        clock.now += wait + 0.001
        call()
    times = sorted(long.times + short.times)
    assert len(times) == rate * 60
    assert busiest(times, 10) <= rate * 10
    assert times[-1] <= 60 / 0.95
    assert short.times[-1] <= 20 / 0.9
