"""The KV pool of a GPU."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from engine.backends.paged import PagedCache
from engine.checkpoint.architecture import Architecture
from engine.knobs import KVFormat

SLABS = 8
_COPIED_AT_ONCE = 512  # tokens, which bounds their fp32 copy


class SlabCache:
    """The pool fills the card, so it is cut into slabs of layers, which change format one at a time."""

    def __init__(self, architecture: Architecture, slabs: list[PagedCache]) -> None:
        self.architecture, self._slabs = architecture, slabs
        self.device, self.blocks = slabs[0].device, slabs[0].blocks
        self.block_bytes = sum(slab.block_bytes for slab in slabs)
        self.layers = [layer for slab in slabs for layer in slab.layers]

    @classmethod
    def empty(
        cls, architecture: Architecture, blocks: int, kv_format: KVFormat, dtype: torch.dtype, device: torch.device
    ) -> "SlabCache":
        most = -(-architecture.layers // SLABS)
        sizes = [min(most, architecture.layers - first) for first in range(0, architecture.layers, most)]
        parts = [replace(architecture, layers=size) for size in sizes]
        return cls(architecture, [PagedCache(part, blocks, kv_format, dtype, device) for part in parts])

    def read(self, ids: Sequence[int]) -> Tensor:
        index = self._index(ids)
        return torch.cat([slab.read(index).view(torch.int64) for slab in self._slabs], 1).view(torch.uint8)

    def write(self, ids: Sequence[int], data: Tensor) -> None:
        index = self._index(ids)
        parts = torch.split(data.to(self.device), [slab.block_bytes for slab in self._slabs], 1)
        for slab, part in zip(self._slabs, parts, strict=True):
            slab.write(index, part)

    def copy(self, sources: Sequence[int], targets: Sequence[int], turns: Tensor) -> None:
        source, target = self._index(sources), self._index(targets)
        own_turns = torch.split(turns, [len(slab.layers) for slab in self._slabs])
        for slab, own in zip(self._slabs, own_turns, strict=True):
            for first in range(0, len(sources), _COPIED_AT_ONCE):
                slab.copy(source[first : first + _COPIED_AT_ONCE], target[first : first + _COPIED_AT_ONCE], own)

    def prefault(self, ids: Sequence[int]) -> bool:
        """A card's blocks have their memory from the start."""
        return False

    def converted(self, kv_format: KVFormat) -> "SlabCache":
        self.layers.clear()  # these views would keep the old slabs alive
        for index in range(len(self._slabs)):
            self._slabs[index] = self._slabs[index].converted(kv_format)
            torch.cuda.empty_cache()  # or small tensors would settle in the freed slab, and pin it
        return SlabCache(self.architecture, self._slabs)

    def _index(self, ids: Sequence[int]) -> Tensor:
        """Copied to the card without waiting for it."""
        pinned = self.device.type == "cuda"
        return torch.tensor(ids, dtype=torch.int64, pin_memory=pinned).to(self.device, non_blocking=True)
