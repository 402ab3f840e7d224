import random

import pytest

from engine.kv.cache import BlockCache
from engine.kv.keys import KeyChain


def use(cache, keys):
    """Serve a prompt of whole blocks, and return how many were cached."""
    blocks, hits = cache.claim(keys, len(keys))
    blocks[hits:] = map(cache.publish, blocks[hits:], keys[hits:])
    cache.release(blocks)
    return hits


@pytest.mark.parametrize("host_blocks", [0, 5, 30])
def test_the_two_tiers_hit_like_one_plain_lru_that_evicts_tails_first(host_blocks):
    rng, lru = random.Random(0), []
    cache = BlockCache(1 + 12, 100)
    cache.resize(None, 100 * host_blocks)
    for _ in range(500):
        stem = rng.randrange(9)
        keys = [bytes([stem, place]) for place in range(rng.randint(1, 8))]
        expected = next((place for place, key in enumerate(keys) if key not in lru), len(keys))
        lru = [*keys, *(key for key in lru if key not in keys)][: 12 + host_blocks]
        assert use(cache, keys) == expected


def test_a_touched_prefix_outlives_a_newer_one():
    cache = BlockCache(1 + 2, 1)
    use(cache, [b"old"]), use(cache, [b"new"])
    cache.touch([b"old"])
    use(cache, [b"third"])
    assert (cache.match([b"old"]), cache.match([b"new"])) == (1, 0)


def test_equal_blocks_computed_side_by_side_are_kept_once():
    cache = BlockCache(1 + 2, 1)
    first, second = cache.allocate(2)
    assert cache.publish(first, b"key") == cache.publish(second, b"key")
    assert cache.free == 1


def test_a_key_depends_on_every_earlier_token_the_tenant_and_the_formats():
    def last_key(tenant="t", formats="f", first=0):
        return KeyChain(tenant, formats).keys([first, *range(1, 48)], 2, 3)[0]

    assert len({last_key(), last_key(), last_key(tenant="u"), last_key(formats="g"), last_key(first=1)}) == 4


def test_the_next_empty_blocks_are_those_that_fit_into_the_tier_beside_held_and_cached_ones():
    cache = BlockCache(1 + 20, 100)
    cache.resize(1000, 0)
    use(cache, [b"a", b"b", b"c"])
    cache.allocate(2)
    assert len(cache.next_empty(4)) == 4
    assert cache.next_empty(20) == cache.allocate(10 - 3 - 2)
    assert cache.next_empty(20) == []
    cache.resize(200, 0)
    assert cache.next_empty(20) == []
