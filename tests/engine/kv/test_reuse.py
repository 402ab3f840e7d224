import random
from collections import Counter
from hashlib import sha256

import pytest

from engine.knobs import BLOCK_TOKENS
from engine.kv.reuse import ReuseEstimator
from setpoint.traffic.prompts import generated
from setpoint.traffic.reuse import hit_curve


def estimate(prompts, stack_keys, classes=None):
    estimator = ReuseEstimator(stack_keys)
    for index, blocks in enumerate(prompts):
        keys, name = [sha256(str(block).encode()).digest() for block in blocks], classes[index] if classes else "a"
        estimator.look_up(keys, len(keys) * BLOCK_TOKENS, name)
        estimator.touch(keys, name)
    return estimator, estimator.take()["a"]


def rate(reuse, by_size, blocks):
    return sum(tokens for size, tokens in by_size.items() if size <= blocks) / reuse.tokens


def test_within_the_first_stack_it_equals_the_offline_curve():
    prompts = [request.blocks for request in generated(0, 300).requests]
    (_, reuse), exact = estimate(prompts, 8192), hit_curve(prompts)
    for blocks in (8, 64, 208, 512, 4096):
        assert rate(reuse, reuse.shared, blocks) == pytest.approx(exact.hit_rate(blocks))


def test_far_beyond_its_memory_it_stays_close():
    rng = random.Random(0)
    prompts = [range(stem * 50, stem * 50 + 50) for stem in (int(400 * rng.random() ** 2) for _ in range(1200))]
    (estimator, reuse), exact = estimate(prompts, 512), hit_curve(prompts)
    assert exact.distinct_blocks > 30 * 512 >= 7 * sum(len(stack.last) for stack in estimator._stacks)
    for blocks in (256, 2048, 6144, 32768):
        assert rate(reuse, reuse.shared, blocks) == pytest.approx(exact.hit_rate(blocks), abs=0.06)


def test_a_class_has_a_curve_beside_the_others_and_one_alone():
    prompts = [range(4), range(10, 18), range(4)]
    _, reuse = estimate(prompts, 100, "aba")
    assert Counter(reuse.shared) == dict.fromkeys((9, 10, 11, 12), BLOCK_TOKENS)
    assert Counter(reuse.own) == dict.fromkeys((1, 2, 3, 4), BLOCK_TOKENS)
