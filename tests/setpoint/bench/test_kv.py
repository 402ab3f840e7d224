"""The offline parts of the benchmark, on traces small enough to check by other means."""

import random
from functools import cache
from itertools import combinations

import pytest

from engine.kv.prefill_cost import PrefillCost
from engine.kv.retention import Retention
from setpoint.bench.kv.curve import plain_lru
from setpoint.bench.kv.eviction import TracePrompt, belady, hits
from setpoint.traffic.prompts import generated


@pytest.mark.parametrize("seed", range(5))
def test_the_optimum_equals_an_exhaustive_search(seed):
    rng, blocks = random.Random(seed), 4
    stems = [(rng.randrange(3), rng.randint(1, 3)) for _ in range(9)]
    prompts = [TracePrompt(0, [bytes([stem, place]) for place in range(length)]) for stem, length in stems]

    @cache
    def best(index, cached):
        if index == len(prompts):
            return 0
        keys = prompts[index].keys
        found, known = next((n for n, key in enumerate(keys) if key not in cached), len(keys)), {*cached, *keys}
        return found + max(best(index + 1, frozenset(kept)) for kept in combinations(known, min(blocks, len(known))))

    assert sum(belady(prompts, blocks)) == best(0, frozenset())


def test_the_engines_cache_under_lru_equals_a_plain_one():
    blocks = [request.blocks for request in generated(0, 300).requests]
    prompts = [TracePrompt(0, [block.to_bytes(8) for block in each]) for each in blocks]
    found = sum(hits(prompts, 200, 64, Retention(PrefillCost())))
    assert found / sum(map(len, blocks)) == plain_lru(blocks, 200) > 0.2
