from types import SimpleNamespace

import pytest

from engine.gateway import ledger, limits
from engine.gateway.ledger import Ledger, Meter
from engine.gateway.metrics import Metrics
from engine.reports import InFlight, RequestShape
from engine.sketch import Sketch


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(ledger, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def means(second):
    sketches = {name: Sketch() for name in second.latencies}
    for name, sketch in sketches.items():
        sketch.merge(second.latencies[name])
    return {name: sketch.mean() for name, sketch in sketches.items()}


def test_a_request_belongs_to_its_arrival_and_its_gaps_to_when_they_happen(clock):
    book = Ledger()
    meter = Meter(book, Metrics(int).of("chat"), "chat", arrived_at=10.5)
    meter.start(prompt_tokens=40, max_tokens=9)
    assert book.in_flight() == [InFlight("chat", 10.5, None, RequestShape(40, 0, 9))]
    meter.prompt(40, cached=16)
    for now, choice in (11.25, 0), (11.3, 1), (11.5, 0), (12.25, 0):
        clock.now = now
        meter.token(choice)
    assert book.in_flight() == [InFlight("chat", 10.5, 12.25, RequestShape(40, 16, 9))]
    meter.close("completed")
    meter.close("hung_up")
    arrival, next_second, last = book.collect()
    assert [(each.second, each.output_tokens) for each in (arrival, next_second, last)] == [(10, 0), (11, 3), (12, 1)]
    assert (arrival.arrived, arrival.completed, arrival.prompt_tokens, arrival.cached_tokens) == (1, 1, 40, 16)
    assert arrival.shapes == [RequestShape(40, 16, 4)]
    assert means(arrival) == pytest.approx({"ttft": 0.75, "e2e": 1.75, "tpot": 0.5}, rel=0.01)
    assert means(next_second) == pytest.approx({"itl": 0.25}, rel=0.01)
    assert means(last) == pytest.approx({"itl": 0.75}, rel=0.01)
    assert (book.collect(), book.in_flight()) == ([], [])


def test_a_client_that_gives_up_leaves_the_time_it_waited(clock):
    book = Ledger()
    meter = Meter(book, Metrics(int).of("chat"), "chat", arrived_at=1.0)
    meter.start(1, 1)
    clock.now = 31.0
    meter.close("hung_up")
    (second,) = book.collect()
    assert means(second) == pytest.approx({"ttft": 30, "e2e": 30}, rel=0.01)


def test_memory_is_bounded_when_nobody_collects(clock):
    book, metrics = Ledger(), Metrics(int).of("chat")
    for second in [*range(5000), *[4999] * 40]:
        Meter(book, metrics, "chat", arrived_at=second).close("completed")
    seconds = book.collect()
    assert [each.second for each in seconds] == list(range(5000 - limits.UNREPORTED_SECONDS, 5000))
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
