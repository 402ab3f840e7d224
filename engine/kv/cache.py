"""The bookkeeping of paged KV: who holds each block, which prefixes are cached, and in which tier of memory."""

from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from engine.knobs import DEFAULT_CLASS
from engine.kv.evictor import WRITE_PRICE, CacheClock, Evictor, Use
from engine.kv.hotness import Hotness, Run
from engine.kv.moves import Copy, Drop, Move, Offload, Restore
from engine.kv.retention import RetentionHint


class Quota(NamedTuple):
    """The reservation and the limit for one class's KV in memory, whether requests hold it or it is cached."""

    reserved_bytes: int = 0
    limit_bytes: int | None = None


_NO_QUOTA = Quota()
_COPY_PRICE = WRITE_PRICE / 2  # in hits; less than a write, since a copy may be dropped before it spares one
_HOTTER = 2  # times as hot as the blocks that it displaces must a prefix be, to be promoted


class BlockCache:
    """A device block is empty, held by requests, or idle: cached and free to be evicted. Block 0 is scratch.

    A key is in at most one tier. A block counts for the class that first held it, and once idle for its last user.

    With `hot_prefixes`, the coldest blocks are evicted first, and a full host tier takes only hot ones. It also keeps
    copies of what it gives back, in room that nothing hot needs, so that their next eviction writes nothing.
    """

    def __init__(self, blocks: int, block_bytes: int, host_block_bytes: int | None = None) -> None:
        self.capacity = self.device_limit = blocks - 1
        self.block_bytes, self.host_block_bytes = block_bytes, host_block_bytes or block_bytes
        self.host_limit = 0
        self.clock = CacheClock()
        self.idle, self.host = Evictor(self.clock), Evictor(self.clock)
        self.hotness = Hotness()
        self.hot_prefixes = False
        self.skipped: Counter[str] = Counter()  # bytes by class, ever, that the host tier was spared
        self._copies: OrderedDict[bytes, float] = OrderedDict()  # on the device and on the host too, since when
        self._restoring = 0  # blocks that are about to be such copies
        self._stay_s = 0.0  # for how long idle blocks have lately stayed on the device
        self.held: Counter[str] = Counter()  # blocks, by class
        self.offloaded: Counter[str] = Counter()  # bytes by class, ever
        self.restored: Counter[str] = Counter()
        self.evicted = 0  # cached blocks lost from memory, ever
        self.moves: list[Move] = []
        self.block_of: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}
        self._holders = [0] * blocks
        self._class_of = [DEFAULT_CLASS] * blocks
        self._empty = list(range(blocks - 1, 0, -1))
        self._quotas: Mapping[str, Quota] = {}

    @property
    def free(self) -> int:
        return self.device_limit - self.capacity + len(self._empty) + len(self.idle)

    def free_for(self, blocks: int) -> int:
        """The free blocks for a request of this size. One that exceeds a shrunken device tier may run alone."""
        return self.free + max(0, blocks - self.device_limit)

    @property
    def host_blocks(self) -> int:
        return len(self.host) + len(self._copies)

    @property
    def blocks_in_use(self) -> list[int]:
        return sorted(set(range(1, self.capacity + 1)).difference(self._empty))

    def next_empty(self, count: int) -> list[int]:
        """Up to `count` empty blocks, in the order in which they would be allocated, within the device tier."""
        return list(islice(reversed(self._empty), max(0, min(count, self.free - len(self.idle)))))

    def take_moves(self) -> list[Move]:
        moves, self.moves = self.moves, []
        return moves

    def has(self, key: bytes) -> bool:
        return key in self.block_of or key in self.host.segment_of

    def match(self, keys: Sequence[bytes]) -> int:
        """How many leading keys some tier has. It changes nothing, so any thread may ask."""
        for count, key in enumerate(keys):
            if key not in self.block_of and key not in self.host.segment_of:
                return count
        return len(keys)

    def cost(self, keys: Sequence[bytes], blocks: int) -> int:
        """By how much `claim(keys, blocks)` would lower `free`."""
        cached = (self.block_of.get(key, 0) for key in keys[: self.match(keys)])
        return blocks - sum(1 for block in cached if self._holders[block])

    def unshared(self, blocks: Sequence[int]) -> int:
        """By how much releasing these blocks would raise `free`."""
        return sum(self._holders[block] == 1 for block in blocks)

    def claim(self, keys: Sequence[bytes], blocks: int, traffic_class: str = DEFAULT_CLASS) -> tuple[list[int], int]:
        """Hold `blocks` blocks that begin with the cached run of `keys`. Returns them, and the length of that run."""
        keys = keys[: self.match(keys)]
        # Take the whole run out of eviction's way before anything is allocated.
        found = [self.block_of.get(key, 0) for key in keys]
        self._hold([block for block in found if block], traffic_class)
        self.host.remove(key for key, block in zip(keys, found, strict=True) if not block)
        self.restored[traffic_class] += found.count(0) * self.block_bytes
        keeps_copies = self.hot_prefixes and self._quotas.get(traffic_class, _NO_QUOTA).limit_bytes is None
        copied = [key for key, block in zip(keys, found, strict=True) if not block] if keeps_copies else []
        self._restoring = len(copied)
        fresh = iter(self.allocate(blocks - len(found) + found.count(0), traffic_class))
        self._restoring = 0
        for index, key in enumerate(keys):
            if not found[index]:
                found[index] = block = next(fresh)
                self.block_of[key], self._key_of[block] = block, key
                self.moves.append((Copy if keeps_copies else Restore)(block, key))
        self._copies.update(dict.fromkeys(reversed(copied), self.clock.now))
        self._trim_host()
        return [*found, *fresh], len(keys)

    def allocate(self, count: int, traffic_class: str = DEFAULT_CLASS) -> list[int]:
        """Hold `count` blocks with nothing in them. At least that many must be free."""
        self._keep_to_limit(traffic_class, count)
        self._make_room(count)
        blocks = [self._empty.pop() for _ in range(count)]
        self._hold(blocks, traffic_class)
        return blocks

    def publish(self, block: int, key: bytes) -> int:
        """Cache a held, full block. Returns the block to hold from now on: an equal one, if that was there first."""
        if first := self.block_of.get(key):
            self._hold([first], self._class_of[block])
            self.release([block])
            return first
        self.block_of[key], self._key_of[block] = block, key
        if key in self.host.segment_of:
            self.host.remove([key])
            self.moves.append(Drop(key))
        return block

    def use(
        self, traffic_class: str = DEFAULT_CLASS, worth: float = 1.0, pinned_s: float = 0.0, kinds: tuple[int, ...] = ()
    ) -> Use:
        self.clock.uses += 1
        now = self.clock.now
        return Use(self.clock.uses, traffic_class, worth, now + pinned_s if pinned_s else 0.0, now, kinds)

    def runs(self, keys: Sequence[bytes]) -> list[Run]:
        """The parts of a prefix that differ in heat, the last first."""
        return self.hotness.runs(keys) if self.hot_prefixes else [Run(0, len(keys), ())]

    def leave(self, blocks: Sequence[int], keys: Sequence[bytes], traffic_class: str, hint: RetentionHint) -> None:
        """Release the blocks of a request, which begin with those of `keys`."""
        for start, _, kinds in self.runs(keys):
            self.release(blocks[start:], self.use(traffic_class, hint.worth, hint.pinned_s, kinds))
            blocks = blocks[:start]

    def room_for(self, use: Use, most: int) -> int:
        """How many blocks of this use the device can take ahead of need: with no write, and losing nothing as hot."""
        if self._quotas.get(use.traffic_class, _NO_QUOTA).limit_bytes is not None:
            return 0
        if (empty := self.free - len(self.idle)) > 0:
            return min(empty, most)
        if empty < 0 or not self.idle:
            return 0
        victim, most = self._victim(self.idle, most)
        if _HOTTER * self.idle.heat(victim) >= self.idle.heat(use) or self._is_reserved(victim.traffic_class):
            return 0
        keys = self.idle.tail(victim, most)
        if not self.host_limit or self.idle.is_cold(victim):  # the disk is written when a request ends, or never
            return len(keys)
        return sum(1 for _ in takewhile(self._copies.__contains__, keys))

    def promote(self, keys: Sequence[bytes], use: Use) -> list[int]:
        """Cache on the device, within `room_for`, blocks that are all on the host, or else all in no tier of memory.

        Returns the blocks. The caller fills those of the second sort, after the moves.
        """
        blocks, found = self.claim(keys, len(keys), use.traffic_class)
        for block, key in zip(blocks[found:], keys[found:], strict=True):
            self.publish(block, key)
        head = self.idle.tail(use)
        self.release(blocks, use)
        self.idle.put(head, use)  # so that it still leaves after its tail
        return blocks

    def release(self, blocks: Sequence[int], use: Use | None = None) -> None:
        """The last is released first, so that a prefix loses its tail before its head."""
        idle = []
        for block in reversed(blocks):
            self._holders[block] -= 1
            if self._holders[block]:
                continue
            self.held[self._class_of[block]] -= 1
            if block in self._key_of:
                idle.append(self._key_of[block])
            else:
                self._empty.append(block)
        if idle:
            self.idle.put(idle, use or self.use())

    def touch(self, keys: Sequence[bytes]) -> None:
        """Count a prefix as just used, by whoever last used its tail."""
        for evictor in (self.host, self.idle):
            if present := [key for key in reversed(keys) if key in evictor.segment_of]:
                last = evictor.segment_of[present[0]].use
                evictor.put(present, self.use(last.traffic_class, last.worth, kinds=last.kinds))

    def resize(self, device_bytes: int | None, host_bytes: int, quotas: Mapping[str, Quota] | None = None) -> None:
        """Sets the tiers' sizes. The device tier cannot outgrow its original pool, and None means that whole pool."""
        self.device_limit = self.capacity
        if device_bytes is not None:
            self.device_limit = max(1, min(device_bytes // self.block_bytes, self.capacity))
        self.host_limit = host_bytes // self.host_block_bytes
        self._quotas = quotas or {}
        self.trim()

    def rank_by_heat(self, hot_prefixes: bool) -> None:
        self.hot_prefixes = hot_prefixes
        for evictor in (self.idle, self.host):
            evictor.rank_by(self.hotness.returns if hot_prefixes else None)
        if not hot_prefixes:
            self._drop_copies(list(self._copies))

    def trim(self) -> None:
        """Evict whatever is cached beyond a limit."""
        for name in self._quotas:
            self._keep_to_limit(name, 0)
        self._make_room(0)

    def forget(self) -> None:
        """Empty the prefix cache, in both tiers. Requests keep their blocks."""
        self.moves.extend(map(Drop, self.host.segment_of))
        self._empty.extend(self.block_of[key] for key in self.idle.segment_of)
        self.idle, self.host = Evictor(self.clock), Evictor(self.clock)
        self._drop_copies(list(self._copies))
        self.rank_by_heat(self.hot_prefixes)
        self.block_of.clear()
        self._key_of.clear()

    def resident_bytes(self, traffic_class: str) -> tuple[int, int]:
        """On the device, and on the host."""
        on_device = self.held[traffic_class] + self.idle.counts[traffic_class]
        return on_device * self.block_bytes, self.host.counts[traffic_class] * self.host_block_bytes

    def _hold(self, blocks: list[int], traffic_class: str) -> None:
        first = [block for block in blocks if not self._holders[block]]
        self.idle.remove(self._key_of[block] for block in first if block in self._key_of)
        self.held[traffic_class] += len(first)
        for block in first:
            self._class_of[block] = traffic_class
        for block in blocks:
            self._holders[block] += 1

    def _make_room(self, count: int) -> None:
        while self.idle and (excess := count - (self.device_limit - self.capacity + len(self._empty))) > 0:
            use, most = self._victim(self.idle, excess)
            self._evict(use, most, to_host=self.host_limit > 0)
        self._trim_host()

    def _trim_host(self) -> None:
        while (excess := self.host_blocks - self.host_limit) > 0:
            victim = self._victim(self.host, excess) if self.host else None
            if victim and (not self._copies or self._is_spare(victim[0])):
                self._drop(*victim)
            else:
                self._drop_copies(list(islice(self._copies, excess)))

    def _is_spare(self, use: Use) -> bool:
        """Whether its room is better spent on the oldest copy, which spares one write when the device evicts it."""
        wait_s = max(self._stay_s, self.clock.now - next(iter(self._copies.values())))
        return self.host.heat(use) * wait_s < _COPY_PRICE and not self._is_reserved(use.traffic_class)

    def _is_reserved(self, traffic_class: str) -> bool:
        return self._quotas.get(traffic_class, _NO_QUOTA).reserved_bytes > 0

    def _drop_copies(self, keys: list[bytes]) -> None:
        for key in keys:
            del self._copies[key]
        self.moves.extend(map(Drop, keys))

    def _victim(self, evictor: Evictor, most: int) -> tuple[Use, int]:
        """A class keeps its reservation while another has blocks to give. The host tier can keep it for the device."""
        spare = {name: count for name, count in evictor.counts.items() if count}
        for name, quota in self._quotas.items():
            if quota.reserved_bytes and name in spare:
                on_device, on_host = self.resident_bytes(name)
                if evictor is self.host:
                    spare[name] = (on_device + on_host - quota.reserved_bytes) // self.host_block_bytes
                else:
                    owed = quota.reserved_bytes - self.host_limit * self.host_block_bytes
                    spare[name] = (on_device - max(owed, 0)) // self.block_bytes
        if use := evictor.next_victim({name for name, count in spare.items() if count > 0}):
            return use, min(most, spare[use.traffic_class])
        use = evictor.next_victim()
        assert use
        return use, most

    def _keep_to_limit(self, traffic_class: str, coming: int) -> None:
        """A class at its limit makes room out of its own cached blocks."""
        if (limit := self._quotas.get(traffic_class, _NO_QUOTA).limit_bytes) is None:
            return
        while (excess := sum(self.resident_bytes(traffic_class)) + coming * self.block_bytes - limit) > 0:
            if use := self.host.next_victim({traffic_class}):
                self._drop(use, -(-excess // self.host_block_bytes))
            elif use := self.idle.next_victim({traffic_class}):
                self._evict(use, -(-excess // self.block_bytes), to_host=False)
            else:
                return

    def _evict(self, use: Use, most: int, to_host: bool) -> None:
        keys = self.idle.take(use, most)
        blocks = [self.block_of.pop(key) for key in keys]
        for block in blocks:
            del self._key_of[block]
        self._empty += reversed(blocks)
        if to_host:
            self._offload(blocks, keys, use)
        else:
            self._drop_copies([key for key in keys if key in self._copies])
            self.evicted += len(keys)

    def _offload(self, blocks: list[int], keys: list[bytes], use: Use) -> None:
        writes = [Offload(block, key) for block, key in zip(blocks, keys, strict=True) if key not in self._copies]
        kept, name = keys, use.traffic_class
        if self.host_blocks + self._restoring + len(writes) > self.host_limit and not (
            self._is_reserved(name) or self.host.admits(use)
        ):
            writes, kept = [], [key for key in keys if key in self._copies]
        for key in kept if self._copies else ():
            self._copies.pop(key, None)
        self.host.put(kept, use)
        self._stay_s += (self.clock.now - use.left_at - self._stay_s) * min(len(keys) / self.device_limit, 1)
        self.moves += writes
        self.offloaded[name] += len(writes) * self.block_bytes
        self.skipped[name] += (len(keys) - len(writes)) * self.block_bytes
        self.evicted += len(keys) - len(kept)

    def _drop(self, use: Use, most: int) -> None:
        keys = self.host.take(use, most)
        self.moves.extend(map(Drop, keys))
        self.evicted += len(keys)
