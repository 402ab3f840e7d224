"""The bookkeeping of paged KV: who holds each block, which prefixes are cached, and in which tier."""

from collections import OrderedDict
from collections.abc import Sequence

from engine.kv.moves import Drop, Move, Offload, Restore


class BlockCache:
    """A device block is empty, held by requests, or idle: cached and free to be evicted. Block 0 is scratch.

    Both tiers evict the least recently used first, and a key is in at most one of them.
    """

    def __init__(self, blocks: int, block_bytes: int) -> None:
        self.capacity = blocks - 1
        self.block_bytes = block_bytes
        self.evicted = 0  # cached blocks lost from every tier, ever
        self.moves: list[Move] = []
        self._holders = [0] * blocks
        self._empty = list(range(blocks - 1, 0, -1))
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._block_of: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}
        self._host: OrderedDict[bytes, None] = OrderedDict()
        self._host_capacity = 0

    @property
    def free(self) -> int:
        return len(self._empty) + len(self._idle)

    @property
    def host_blocks(self) -> int:
        return len(self._host)

    def take_moves(self) -> list[Move]:
        moves, self.moves = self.moves, []
        return moves

    def match(self, keys: Sequence[bytes]) -> int:
        """How many leading keys some tier has. It changes nothing, so any thread may ask."""
        for count, key in enumerate(keys):
            if key not in self._block_of and key not in self._host:
                return count
        return len(keys)

    def cost(self, keys: Sequence[bytes], blocks: int) -> int:
        """By how much `claim(keys, blocks)` would lower `free`."""
        cached = (self._block_of.get(key, 0) for key in keys[: self.match(keys)])
        return blocks - sum(1 for block in cached if self._holders[block])

    def claim(self, keys: Sequence[bytes], blocks: int) -> tuple[list[int], int]:
        """Hold `blocks` blocks that begin with the cached run of `keys`. Returns them, and the length of that run."""
        keys = keys[: self.match(keys)]
        # Take the whole run out of eviction's way before anything is allocated.
        found = [self._block_of.get(key, 0) for key in keys]
        for key, block in zip(keys, found, strict=True):
            if block:
                self._hold(block)
            else:
                del self._host[key]
        fresh = iter(self.allocate(blocks - len(found) + found.count(0)))
        for index, key in enumerate(keys):
            if not found[index]:
                found[index] = block = next(fresh)
                self._block_of[key], self._key_of[block] = block, key
                self.moves.append(Restore(block, key))
        return [*found, *fresh], len(keys)

    def allocate(self, count: int) -> list[int]:
        """Hold `count` blocks with nothing in them. At least that many must be free."""
        blocks = [self._empty.pop() if self._empty else self._evict() for _ in range(count)]
        for block in blocks:
            self._holders[block] = 1
        self._trim_host()
        return blocks

    def publish(self, block: int, key: bytes) -> int:
        """Cache a held, full block. Returns the block to hold from now on: an equal one, if that was there first."""
        if first := self._block_of.get(key):
            self._hold(first)
            self.release([block])
            return first
        self._block_of[key], self._key_of[block] = block, key
        if key in self._host:
            del self._host[key]
            self.moves.append(Drop(key))
        return block

    def release(self, blocks: Sequence[int]) -> None:
        """The last is released first, so that a prefix loses its tail before its head."""
        for block in reversed(blocks):
            self._holders[block] -= 1
            if self._holders[block]:
                continue
            if block in self._key_of:
                self._idle[block] = None
            else:
                self._empty.append(block)

    def touch(self, keys: Sequence[bytes]) -> None:
        """Count a prefix as just used."""
        for key in reversed(keys):
            if key in self._host:
                self._host.move_to_end(key)
            elif (block := self._block_of.get(key, 0)) in self._idle:
                self._idle.move_to_end(block)

    def resize_host(self, host_bytes: int) -> None:
        self._host_capacity = host_bytes // self.block_bytes
        self._trim_host()

    def forget(self) -> None:
        """Empty the prefix cache, in both tiers. Requests keep their blocks."""
        self.moves.extend(Drop(key) for key in self._host)
        self._empty.extend(self._idle)
        for table in (self._host, self._idle, self._block_of, self._key_of):
            table.clear()

    def _hold(self, block: int) -> None:
        self._holders[block] += 1
        self._idle.pop(block, None)

    def _evict(self) -> int:
        block, _ = self._idle.popitem(last=False)
        key = self._key_of.pop(block)
        del self._block_of[key]
        if self._host_capacity:
            self._host[key] = None
            self.moves.append(Offload(block, key))
        else:
            self.evicted += 1
        return block

    def _trim_host(self) -> None:
        while len(self._host) > self._host_capacity:
            self.moves.append(Drop(self._host.popitem(last=False)[0]))
            self.evicted += 1
