"""The bytes of all three tiers, kept in step with the scheduler's bookkeeping. It lives on the engine's thread."""

import time
from collections import Counter
from itertools import takewhile

from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.kv.codec import Codec
from engine.kv.keys import KeyChain
from engine.kv.moves import Move
from engine.kv.payload import KvPayload
from engine.messages import RoutingStats, Submit
from engine.model.model import Model
from engine.reports import ClassLoad, TierLoad
from engine.scheduler.scheduler import Scheduler
from engine.scheduler.sequence import Sequence
from engine.tiers.disk import DiskTier
from engine.tiers.host import HostStore, PackedHostStore
from engine.tiers.parts import PartReader
from engine.tiers.pinned import PinnedHostStore
from engine.tiers.prefetch import DiskPrefetcher
from engine.tiers.promoter import Promoter

PREFAULTED_TOKENS = 1024


def block_sizes(model: Model, knobs: WorkerKnobs) -> tuple[int, int]:
    """A block's bytes on the device and on the host. The model must already be in the formats of `knobs`."""
    packed = Codec(model.architecture, model.block_bytes).packed_bytes
    return model.block_bytes, packed if knobs.packs("host") else model.block_bytes


class TierManager:
    def __init__(self, model: Model, scheduler: Scheduler, disk: DiskTier | None) -> None:
        self.disk = disk
        self._model, self._scheduler, self._cache = model, scheduler, scheduler.cache
        self.payloads: dict[str, KvPayload] = {}
        self._store = self._new_store()
        self._prefetcher = DiskPrefetcher(scheduler, disk, self.payloads) if disk else None
        self._part_reader = PartReader(model, scheduler, disk) if disk else None
        self.promoter = Promoter(model, self._cache, disk, self.apply)
        self._ended: list[tuple[str, list[bytes]]] = []
        self._device_limit = self._cache.device_limit
        if disk:
            self._describe_kv(disk)
        # A worker starts without the planner's choices, so a size of 0 does not yet mean that the files may go.
        if disk and scheduler.knobs.disk_tier_bytes:
            disk.resize(scheduler.knobs.disk_tier_bytes)

    @property
    def reading(self) -> bool:
        return bool(self._prefetcher or self._part_reader)

    def codec(self, place: str) -> Codec | None:
        """The codec, if KV is packed in that tier or on the wire. Any thread may call it."""
        return Codec(self._model.architecture, self._cache.block_bytes) if self._scheduler.knobs.packs(place) else None

    def check(self, knobs: WorkerKnobs) -> None:
        if knobs.disk_tier_bytes and not self.disk:
            raise ValueError("disk_tier_bytes needs a folder for the disk tier; start the worker with --disk-tier")

    def configure(self, before: WorkerKnobs) -> None:
        """Call it once the scheduler has the new knobs."""
        knobs = self._scheduler.knobs
        renamed = [
            each.id
            for each in self._scheduler.sequences.values()
            if knobs.cache_key_of(each.traffic_class) != before.cache_key_of(each.traffic_class)
        ]
        if renamed:  # KV on its way is from other formats or levers
            for request_id in renamed:
                self.payloads.pop(request_id, None)
            if self._prefetcher is not None:
                self._prefetcher.release_all()
            if self._part_reader:
                self._part_reader.release_all()
        self.promoter.cancel()
        if self.disk:
            if (knobs.cache_key, knobs.packs("disk")) != (before.cache_key, before.packs("disk")):
                self.disk.forget_keys()
            self._describe_kv(self.disk)
            self.disk.resize(knobs.disk_tier_bytes)
        self.apply(self._cache.take_moves())
        if knobs.packs("host") != before.packs("host"):  # which has emptied the tier
            self._store = self._new_store()
        if self._cache.device_limit < self._device_limit:
            self._model.keep_only(self._cache.blocks_in_use)
        self._device_limit = self._cache.device_limit

    def _describe_kv(self, disk: DiskTier) -> None:
        knobs = self._scheduler.knobs
        disk.rank_by(self._cache.hotness.returns if knobs.hot_prefixes else None)
        disk.codec, disk.provenance = self.codec("disk"), self._model.provenance(knobs.key)
        if self._prefetcher is not None:
            equivalent = (knobs.model_copy(update=each.model_dump()) for each in self._model.equivalent_formats(knobs))
            self._prefetcher.equivalent_cache_keys = [each.cache_key for each in equivalent]

    def queued(self, sequence: Sequence) -> None:
        """It may wait for the disk: first for its text parts, and then for its prefix."""
        if self._prefetcher is None or self._part_reader is None or sequence.request.awaits_kv:
            return
        if self._scheduler.knobs.disk_tier_bytes and not self._part_reader.consider(sequence):
            self._prefetcher.consider(sequence)

    def ended(self, traffic_class: str, keys: list[bytes]) -> None:
        if self._scheduler.knobs.disk_tier_bytes:
            self._ended.append((traffic_class, keys))

    def abort(self, request_id: str) -> None:
        self.payloads.pop(request_id, None)
        if self._prefetcher:
            self._prefetcher.abort(request_id)
        if self._part_reader:
            self._part_reader.abort(request_id)

    def promote(self) -> None:
        """Call it before each step, and every `PROMOTE_EVERY_S` while there is no work."""
        self.promoter.advance(time.perf_counter())

    def prefault(self) -> bool:
        """Spares the next prompt some of the page faults of new KV. Call it while idle, until it returns False."""
        return self._model.prefault(self._cache.next_empty(PREFAULTED_TOKENS // BLOCK_TOKENS))

    def before_step(self) -> None:
        self.promote()
        if self._part_reader and self._prefetcher is not None:
            for sequence in self._part_reader.advance(self._store):
                self._prefetcher.consider(sequence)
        if self._prefetcher:
            self._prefetcher.advance()

    def apply(self, moves: list[Move]) -> None:
        self._store.apply(moves)

    def after_step(self) -> None:
        """Copy the KV of finished requests to the disk, and evict what they held beyond a limit."""
        if self._ended:
            self.apply(self._cache.take_moves())  # a part's blocks may be unwritten yet
        while self._ended:
            self._keep_on_disk(*self._ended.pop(0))
        if not self._scheduler.has_work:
            self._cache.trim()
            self.apply(self._cache.take_moves())

    def export_cached(self, request: Submit) -> KvPayload:
        """The leading blocks of its prompt that are in memory, for a peer. Those on the host go through the device."""
        cache, name = self._cache, request.traffic_class
        chain = KeyChain(request.tenant, self._scheduler.knobs.cache_key_of(name))
        keys = chain.keys(request.prompt, 0, len(request.prompt) // BLOCK_TOKENS)
        del keys[cache.match(keys) :]
        while keys and (excess := cache.cost(keys, len(keys)) - max(cache.free, 0)) > 0:
            del keys[-excess:]
        blocks, _ = cache.claim(keys, len(keys), name)
        self.apply(cache.take_moves())
        data = self._model.read_blocks(blocks or [0]).numpy()[: len(blocks)]
        cache.release(blocks, cache.use(name))
        return KvPayload(request.id, keys, range(len(keys) * BLOCK_TOKENS), data, reused=True)

    def routing_stats(self) -> RoutingStats:
        """Any thread may call this method and the public ones below."""
        cache = self._cache
        on_disk = self.disk.limit_bytes // cache.block_bytes if self.disk else 0
        return RoutingStats(
            max(cache.device_limit + cache.host_limit, on_disk), cache.block_bytes, self._scheduler.cost.token_s
        )

    def loads(self) -> list[TierLoad]:
        cache, knobs = self._cache, self._scheduler.knobs
        host, disk = ("int8" if knobs.packs(place) else knobs.kv_format for place in ("host", "disk"))
        in_use = cache.device_limit - cache.free + len(cache.idle)
        on_disk = (self.disk.limit_bytes, self.disk.used_bytes) if self.disk else (0, 0)
        return [
            TierLoad("device", knobs.kv_format, cache.device_limit * cache.block_bytes, in_use * cache.block_bytes),
            TierLoad("host", host, *(n * cache.host_block_bytes for n in (cache.host_limit, cache.host_blocks))),
            TierLoad("disk", disk, *on_disk),
        ]

    def memory_bytes(self) -> int:
        """A GPU's pool stays allocated when the device tier shrinks."""
        cache = self._cache
        on_device = cache.device_limit if self._model.device.type == "cpu" else cache.capacity
        return on_device * cache.block_bytes + cache.host_blocks * cache.host_block_bytes

    def add_residency(self, classes: dict[str, ClassLoad]) -> None:
        cache, on_disk = self._cache, self.disk.resident_bytes() if self.disk else {}
        for name in {*on_disk, *dict(cache.held), *dict(cache.idle.counts), *dict(cache.host.counts)}:
            resident = (*cache.resident_bytes(name), on_disk.get(name, 0))
            if any(resident):
                load = classes.setdefault(name, ClassLoad())
                load.device_bytes, load.host_bytes, load.disk_bytes = resident

    def moved(self) -> tuple[Counter[str], Counter[str]]:
        """Bytes that have ever gone down to a lower tier, and come back up, by class."""
        down, up = Counter(dict(self._cache.offloaded)), Counter(dict(self._cache.restored))
        if self.disk and self._prefetcher is not None and self._part_reader is not None:
            up.update(dict(self._part_reader.restored))
            down.update(dict(self.disk.written))
            up.update(dict(self._prefetcher.restored))
        up.update(dict(self.promoter.from_disk))
        return down, up

    def unwritten(self) -> Counter[str]:
        """Bytes that `hot_prefixes` has ever spared the lower tiers, by class."""
        return Counter(dict(self._cache.skipped)) + Counter(dict(self.disk.skipped) if self.disk else {})

    def disk_block_bytes(self) -> int | None:
        """If the disk packs them."""
        return codec.packed_bytes if (codec := self.codec("disk")) else None

    def _new_store(self) -> HostStore:
        exact = PinnedHostStore if self._model.device.type == "cuda" else HostStore
        store = PackedHostStore(self._model, codec) if (codec := self.codec("host")) else exact(self._model)
        store.payloads = self.payloads
        return store

    def _keep_on_disk(self, traffic_class: str, keys: list[bytes]) -> None:
        assert self.disk
        block_of, model = self._cache.block_of, self._model
        keys = list(takewhile(block_of.__contains__, keys))
        self.disk.keep(
            keys,
            traffic_class,
            model.block_bytes,
            lambda places: model.read_blocks([block_of[keys[place]] for place in places]).numpy(),
            self._cache.runs(keys),
        )
