"""Priority across the workers of different models, on a virtual clock."""

import pytest

from engine.knobs import ClassKnobs
from engine.worker.neighbours import CLAIM_S, Neighbours
from tests.support.world import VirtualClock

CRITICAL, FLOOD = [ClassKnobs(priority=80)], [ClassKnobs(priority=0, floor=0.1)]
STEP_S, POLL_S = 0.2, 0.01


@pytest.fixture
def clock():
    return VirtualClock(100.0)


@pytest.fixture
def worker(tmp_path, clock):
    return lambda name, pool, device="cpu", cores=4: Neighbours(tmp_path, name, pool, device, 4, cores, clock.monotonic)


def share_of(flooded, clock, beside, seconds=60):
    """Of the time, in which the flooded worker computes. `beside` is called as the time passes."""
    end, busy_s = clock.time + seconds, 0.0
    while clock.time < end:
        beside()
        took_s = STEP_S * flooded.may_step(FLOOD)
        busy_s, clock.time = busy_s + took_s, clock.time + (took_s or POLL_S)
    return busy_s / seconds


@pytest.mark.parametrize(("device", "cores"), [("cpu", 4), ("cpu", 8), ("cuda:0", 64)])
def test_a_flood_keeps_only_its_minimum_share_beside_more_urgent_work(worker, clock, device, cores):
    chat, embed = worker("w0", "chat", device, cores), worker("e0", "embed", device, cores)
    turns = []
    assert share_of(embed, clock, lambda: turns.append(chat.may_step(CRITICAL))) == pytest.approx(0.1, abs=0.02)
    assert all(turns)
    chat.rest()
    assert embed.may_step(FLOOD) and embed.may_step(FLOOD)


@pytest.mark.parametrize(
    ("other", "classes", "cores"),
    [
        (("w0", "chat"), FLOOD, 4),
        (("w0", "chat"), CRITICAL, 9),
        (("w0", "chat", "cuda:0"), CRITICAL, 4),
        (("e1", "embed"), CRITICAL, 4),
    ],
    ids=["equal priority", "cores for all", "another device", "its own pool"],
)
def test_a_worker_that_is_in_nobodys_way_runs_freely(worker, clock, other, classes, cores):
    other, embed = worker(*other), worker("e0", "embed", cores=cores)
    assert share_of(embed, clock, lambda: other.may_step(classes)) == pytest.approx(1, abs=0.01)


def test_a_worker_that_was_killed_holds_nobody_up_for_long(worker, clock):
    worker("w0", "chat").may_step(CRITICAL)
    embed = worker("e0", "embed")
    assert share_of(embed, clock, lambda: None, CLAIM_S) < 0.3
    assert share_of(embed, clock, lambda: None) == pytest.approx(1, abs=0.01)
