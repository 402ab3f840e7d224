"""Eviction, pins and quotas, as the real scheduler applies them. A block is one byte here."""

import pytest

from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.kv.cache import BlockCache
from engine.kv.prefill_cost import PrefillCost
from engine.messages import Sampling, Submit
from engine.scheduler.scheduler import Scheduler


class Rig:
    def __init__(self, blocks, token_s=0.001, **knobs):
        self.cache = BlockCache(1 + blocks, 1)
        knobs = WorkerKnobs(**{"eviction": "lru", "pinning": False} | knobs)
        self.scheduler = Scheduler(knobs, self.cache, PrefillCost(token_s, doubles_at=100))

    def add(self, stem, blocks, traffic_class="default", max_tokens=1):
        """It takes one block more than it leaves cached."""
        prompt = [stem] * (blocks * BLOCK_TOKENS + 1)
        return self.scheduler.add(Submit(str(stem), prompt, Sampling(max_tokens), traffic_class))

    def step(self):
        step = self.scheduler.schedule()
        self.scheduler.record(step, [[0] * span.logits for span in step.spans])

    def serve(self, stem, blocks, traffic_class="default", after_s=0):
        """The blocks that hit."""
        self.cache.clock.now += after_s
        sequence = self.add(stem, blocks, traffic_class)
        while self.scheduler.has_work:
            self.step()
        return sequence.cached_tokens // BLOCK_TOKENS


@pytest.mark.parametrize(("eviction", "hits"), [("lru", 0), ("cost", 8)])
def test_by_cost_a_class_that_never_comes_back_does_not_flush_one_that_does(eviction, hits):
    rig, once = Rig(30, eviction=eviction), iter(range(100, 1000))
    for _ in range(20):
        last = rig.serve(1, 8, "agents")
        for _ in range(4):
            rig.serve(next(once), 8, "batch")
    assert last == hits


@pytest.mark.parametrize(("eviction", "hits"), [("lru", 37), ("cost", 40)])
def test_by_cost_a_long_prefix_outlasts_a_slightly_newer_short_one(eviction, hits):
    rig = Rig(47, eviction=eviction)
    rig.serve(1, 40, "a"), rig.serve(2, 4, "b"), rig.serve(3, 5, "c")
    assert rig.serve(1, 40, "a") == hits


@pytest.mark.parametrize(("pinning", "token_s", "hits"), [(False, 1, 0), (True, 1, 8), (True, 0.001, 0)])
def test_a_conversation_is_pinned_through_its_pause_only_if_recomputing_takes_longer(pinning, token_s, hits):
    rig, once = Rig(30, token_s, pinning=pinning), iter(range(100, 1000))
    for _ in range(5):
        last = rig.serve(1, 8, "agents", after_s=1)
        for _ in range(4):
            rig.serve(next(once), 8, "batch", after_s=1)
    assert last == hits


def test_a_pin_ends_and_never_holds_up_a_request():
    rig = Rig(20, 1, pinning=True)
    for stem in (1, 1, 1, 2, 2):
        rig.serve(stem, 8, after_s=5)
    assert rig.serve(3, 19) == 0
    rig.serve(1, 8), rig.serve(1, 8, after_s=5)
    rig.serve(4, 8, "batch", after_s=60), rig.serve(5, 11, "batch")
    assert rig.serve(4, 8, "batch") == 8


@pytest.mark.parametrize("host_blocks", [0, 5, 20])
def test_a_flood_takes_nothing_of_a_reservation_but_may_use_it_while_it_is_idle(host_blocks):
    rig = Rig(20, host_tier_bytes=host_blocks, classes={"agents": {"kv_reserved_bytes": 8}})
    assert [rig.serve(9, 19, "batch") for _ in range(2)] == [0, 19]
    rig.serve(1, 10, "agents")
    for stem in range(100, 110):
        rig.serve(stem, 6, "batch")
    assert rig.serve(1, 10, "agents") == 8


def test_a_class_at_its_limit_evicts_its_own_and_runs_fewer_at_once():
    rig = Rig(40, host_tier_bytes=40, classes={"batch": {"kv_limit_bytes": 12}})
    rig.serve(1, 20, "agents")
    batch = [rig.add(stem, 3, "batch", max_tokens=40) for stem in range(100, 110)]
    most = 0
    while rig.scheduler.has_work:
        rig.step()
        most = max(most, sum(rig.cache.resident_bytes("batch")))
    assert (most, {len(each.output) for each in batch}) == (12, {40})
    assert rig.serve(1, 20, "agents") == 20


def test_a_shrunken_device_tier_offloads_at_once_and_still_serves_a_larger_request():
    rig = Rig(40)
    rig.serve(1, 20)
    rig.scheduler.configure(WorkerKnobs(device_tier_bytes=5, host_tier_bytes=30))
    assert rig.cache.resident_bytes("default") == (5, 15)
    assert rig.serve(1, 20) == 20
