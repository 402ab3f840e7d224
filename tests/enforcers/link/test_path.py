"""The tracker against a fluid path with a 50 ms buffer, and the evidence from made-up connections."""

import pytest

from enforcers.link.kernel.tcp import TcpInfo
from enforcers.link.path import PathTracker
from enforcers.link.policy import LinkPolicy
from enforcers.link.samples import PathSample, QdiscSample, sample_path

RATE, TICK_S = 200_000_000, 0.125
FIXED = LinkPolicy(rate_bit_s=RATE)
FOLLOWING = LinkPolicy(rate_bit_s=RATE, min_rate_bit_s=RATE // 4)


def saturate(tracker, path_bit_s, seconds):
    """Returns the downstream queue at each tick."""
    queue_s, queues = 0.0, []
    for _ in range(round(seconds / TICK_S)):
        rate = tracker.rate_bit_s
        after_s = min(max(queue_s + (rate / path_bit_s - 1) * TICK_S, 0), 0.05)
        sent = min(rate * TICK_S, path_bit_s * (TICK_S + after_s - queue_s)) / 8
        queue_s = after_s
        tracker.observe(PathSample(TICK_S, round(sent), rate, queue_s, 1000, 0, True))
        queues.append(queue_s)
    return queues


@pytest.mark.parametrize("left", [0.3, 0.7, 0.97])
def test_a_slow_path_is_reported_but_not_followed_without_leave(left):
    tracker = PathTracker(FIXED)
    saturate(tracker, RATE, 5)
    assert tracker.path_bit_s is None
    saturate(tracker, left * RATE, 5)
    assert tracker.path_bit_s == pytest.approx(left * RATE, rel=0.01)
    assert tracker.rate_bit_s == RATE
    tracker.set_policy(FOLLOWING)
    assert 0.9 * left * RATE < tracker.rate_bit_s < left * RATE


def test_probes_keep_the_downstream_queue_short_and_rare():
    tracker = PathTracker(FOLLOWING)
    saturate(tracker, 0.6 * RATE, 6)
    queues = saturate(tracker, 0.6 * RATE, 300)
    assert 0 < max(queues) < 0.015
    assert sum(queue > 0.002 for queue in queues) < 0.05 * len(queues)
    assert tracker.path_bit_s == pytest.approx(0.6 * RATE, rel=0.02)


@pytest.mark.parametrize("policy", [FIXED, FOLLOWING])
def test_a_path_that_recovers_is_used_in_full_again(policy):
    tracker = PathTracker(policy)
    saturate(tracker, 0.5 * RATE, 60)
    saturate(tracker, 2 * RATE, 60)
    assert (tracker.rate_bit_s, tracker.path_bit_s) == (RATE, None)
    assert "recovered" in tracker.events[-1]


def test_the_least_rate_bounds_the_reflex():
    tracker = PathTracker(FOLLOWING)
    saturate(tracker, RATE / 10, 20)
    assert tracker.rate_bit_s == RATE // 4
    assert len(tracker.events) == 1


def test_a_link_that_goes_idle_forgets_its_slow_path():
    tracker = PathTracker(FOLLOWING)
    saturate(tracker, RATE / 2, 5)
    for _ in range(61):
        tracker.observe(PathSample(1, 0, 0, 0, 0, 0, False))
    assert (tracker.rate_bit_s, tracker.path_bit_s) == (RATE, None)


@pytest.mark.parametrize(
    ("evidence", "path_bit_s"),
    [
        (PathSample(1, RATE // 16, RATE, 0.01, 1000, 0, False), None),  # the application has no more to send
        (PathSample(1, RATE // 16, RATE, 0, 1000, 0, True), None),  # a busy CPU: short of the rate, with no queue
        (PathSample(1, RATE // 16, RATE // 2, 0.01, 1000, 0, True), None),  # a capped class
        (PathSample(1, RATE // 8, RATE, 0, 1000, 200, True), 0.8 * RATE),  # a policer
    ],
)
def test_only_the_path_is_blamed(evidence, path_bit_s):
    tracker = PathTracker(FIXED)
    for _ in range(10):
        tracker.observe(evidence)
    assert tracker.path_bit_s == path_bit_s


@pytest.mark.parametrize(
    ("backlog_bytes", "min_rtt_s", "held_s", "delay_s"),
    [(0, 0, 0, 0.1), (100_000, 0, 0, 0), (0, 0.1, 0, 0), (0, 0, 0.5, 0)],
    ids=["downstream", "in our queue", "on a long wire", "at a slow reader"],
)
def test_bytes_in_flight_count_as_a_queue_only_if_they_are_nowhere_else(backlog_bytes, min_rtt_s, held_s, delay_s):
    now = {1: TcpInfo(1000, 102, 5000, min_rtt_s, 1000, 0, held_s)}
    assert sample_path({}, now, QdiscSample(1, 1_000_000, backlog_bytes, RATE)).downstream_delay_s == pytest.approx(
        delay_s
    )
