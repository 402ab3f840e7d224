from types import SimpleNamespace

import pytest

from engine.gateway import limits
from engine.gateway.measure.metrics import PrometheusMetrics
from engine.gateway.measure.tracker import RequestStats, RequestTracker
from engine.reports import InFlight, Phases, RequestShape
from engine.sketch import Sketch


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


def means(second):
    sketches = {name: Sketch() for name in second.latencies}
    for name, sketch in sketches.items():
        sketch.merge(second.latencies[name])
    return {name: sketch.mean() for name, sketch in sketches.items()}


def test_a_request_is_dated_by_its_arrival_and_booked_when_each_thing_happens(clock):
    book, clock.now = RequestStats(lambda: clock.now), 10.5
    tracker = RequestTracker(book, PrometheusMetrics(int).of("chat"), "chat", arrived_at=10.5)
    tracker.start(prompt_tokens=40, max_tokens=9)
    assert book.in_flight() == [InFlight("chat", 10.5, None, RequestShape(40, 0, 9))]
    tracker.prompt(40, cached=16)
    for now, choice in (11.25, 0), (11.3, 1), (11.5, 0), (12.25, 0):
        clock.now = now
        tracker.token(choice)
    assert book.in_flight() == [InFlight("chat", 10.5, 12.25, RequestShape(40, 16, 9))]
    tracker.close("completed")
    tracker.close("hung_up")
    seconds = {(each.second, each.booked): each for each in book.collect()}
    tokens = {key: each.output_tokens for key, each in seconds.items()}
    assert tokens == {(10, 10): 0, (10, 11): 0, (11, 11): 3, (12, 12): 1, (10, 12): 0}
    arrival, end = seconds[10, 10], seconds[10, 12]
    assert (arrival.arrived, arrival.completed, arrival.prompt_tokens, arrival.cached_tokens) == (1, 0, 40, 16)
    assert (end.completed, end.shapes) == (1, [RequestShape(40, 16, 4)])
    assert means(seconds[10, 11]) == pytest.approx({"ttft": 0.75}, rel=0.01)
    assert means(end) == pytest.approx({"e2e": 1.75, "tpot": 0.5}, rel=0.01)
    assert means(seconds[11, 11]) == pytest.approx({"itl": 0.25}, rel=0.01)
    assert means(seconds[12, 12]) == pytest.approx({"itl": 0.75}, rel=0.01)
    assert (book.collect(), book.in_flight()) == ([], [])


def test_a_client_that_gives_up_leaves_the_time_it_waited(clock):
    book = RequestStats(lambda: clock.now)
    tracker = RequestTracker(book, PrometheusMetrics(int).of("chat"), "chat", arrived_at=1.0)
    tracker.start(1, 1)
    clock.now = 31.0
    tracker.close("hung_up")
    _, second = book.collect()
    assert means(second) == pytest.approx({"ttft": 30, "e2e": 30}, rel=0.01)


def test_memory_is_bounded_and_no_count_is_lost_when_nobody_collects(clock):
    book, metrics = RequestStats(lambda: clock.now), PrometheusMetrics(int).of("chat")
    for now in [*range(20_000), *[19_999] * 40]:
        clock.now = now
        RequestTracker(book, metrics, "chat", arrived_at=now).close("completed")
    seconds = book.collect()
    assert len(seconds) <= limits.UNREPORTED_SECONDS
    assert sum(each.completed for each in seconds) == sum(sum(each.latencies["e2e"].values()) for each in seconds)
    assert sum(each.completed for each in seconds) == 20_040
    assert all(each.booked - each.second <= 0.02 * (20_000 - each.booked) for each in seconds)
    assert (seconds[-1].completed, len(seconds[-1].shapes)) == (41, 32)


async def test_a_served_request_reaches_the_report_and_the_metrics(rig):
    rig.says("one two three")
    await rig.post()
    latencies = {"ttft": 1, "itl": 3, "tpot": 1, "e2e": 1}
    assert await rig.totals() == {"arrived": 1, "completed": 1, "prompt_tokens": 2, "output_tokens": 4, **latencies}
    lines = (await (await rig.http.get("/metrics")).text()).splitlines()
    assert 'setpoint_output_tokens_total{class="default"} 4.0' in lines
    assert 'setpoint_itl_seconds_count{class="default"} 3.0' in lines
    assert 'setpoint_requests_in_flight{class="default"} 0.0' in lines


def test_phases_divide_a_requests_time_and_are_summed_over_completed_requests(clock):
    book, metrics = RequestStats(lambda: clock.now), PrometheusMetrics(int).of("chat")
    for outcome, transfer_s in ("completed", 0.5), ("completed", 9), ("failed", 0.5):
        tracker = RequestTracker(book, metrics, "chat", arrived_at=10)
        tracker.prefilled(7)
        tracker.assigned("second try")
        tracker.prefilled(0.75), tracker.prefilled(0.25), tracker.transfer(transfer_s, 1)
        for clock.now in 14, 15, 17:
            tracker.token(0)
        tracker.close(outcome)
    assert tracker.phases() == Phases(queue_s=2.5, prefill_s=1, transfer_s=0.5, decode_s=3)
    # The second's transfer overlapped its prefill, and counts only for the 3 s that the prefill leaves.
    assert [each.phases for each in book.collect() if each.completed] == [Phases(2.5, 2, 3.5, 6)]
