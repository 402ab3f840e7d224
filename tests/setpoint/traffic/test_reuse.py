from collections import OrderedDict
from itertools import takewhile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from setpoint.traffic.prompts import generated
from setpoint.traffic.reuse import hit_curve
from setpoint.traffic.traces import read_trace

MOONCAKE = Path(__file__).parents[4] / "shared/data/traces/mooncake-conversation.jsonl"


def simulate_lru(prompts, capacity):
    cache, hits = OrderedDict(), 0
    for prompt in prompts:
        hits += len(list(takewhile(cache.__contains__, prompt)))
        for block in reversed(prompt):
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > capacity:
            cache.popitem(last=False)
    return hits / max(1, sum(map(len, prompts)))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.lists(st.integers(0, 9), max_size=7), max_size=14))
def test_the_curve_equals_a_simulation_even_for_blocks_in_any_order(prompts):
    curve = hit_curve(prompts)
    assert [curve.hit_rate(size) for size in range(12)] == [simulate_lru(prompts, size) for size in range(12)]


def test_the_curve_equals_a_simulation_on_conversations():
    prompts = [request.blocks for request in generated(3, 400).requests]
    curve = hit_curve(prompts)
    for size in (1, 7, 50, 333, 1000, 10**9):
        assert curve.hit_rate(size) == simulate_lru(prompts, size)


@pytest.mark.skipif(not MOONCAKE.exists(), reason="needs the Mooncake trace")
def test_the_curve_equals_a_simulation_on_the_mooncake_trace():
    prompts = [request.blocks for request in read_trace(MOONCAKE).requests]
    curve = hit_curve(prompts)
    for size in (100, 5000, 50_000):
        assert curve.hit_rate(size) == simulate_lru(prompts, size)


def test_a_tail_is_evicted_before_its_head():
    assert hit_curve([[1, 2, 3], [1, 2, 3]]).hit_rate(2) == 2 / 6


def test_the_working_set_is_the_least_capacity_that_reaches_the_target():
    curve = hit_curve([[1, 2], [3, 4], [1, 2], [3, 4]])
    assert [curve.working_set(rate) for rate in (0, 0.25, 0.26, 0.5, 0.51)] == [0, 3, 4, 4, None]
