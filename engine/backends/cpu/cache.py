"""The KV cache of the C kernels. A block is one stretch of memory, which costs nothing until it is touched."""

import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

from engine.backends.cpu import structs
from engine.backends.cpu.kernels import Kernels
from engine.backends.cpu.memory import pages
from engine.backends.paged import LayerKV, to_int8
from engine.checkpoint.architecture import Architecture
from engine.knobs import BLOCK_TOKENS, KVFormat

_CONVERTED_AT_ONCE = 4  # blocks


class CpuCache:
    """`read` and `write` use the same bytes as PagedCache, so a block outside the cache has one layout on a CPU."""

    def __init__(self, kernels: Kernels, architecture: Architecture, blocks: int, kv_format: KVFormat) -> None:
        self._kernels, self.architecture, self.blocks = kernels, architecture, blocks
        self._int8, shape = kv_format == "int8", architecture
        self._cells = shape.layers * 2 * shape.kv_heads * BLOCK_TOKENS
        self.block_bytes = self._cells * (shape.head_dim + 4 if self._int8 else shape.head_dim * 4)
        self._memory = pages(blocks * self.block_bytes).view(blocks, self.block_bytes)
        self._prefaulted: set[int] = set()
        self.struct = structs.CacheStruct(
            data=self._memory.data_ptr(),
            block_bytes=self.block_bytes,
            int8=self._int8,
            layers=shape.layers,
            heads=shape.heads,
            kv_heads=shape.kv_heads,
            head_dim=shape.head_dim,
        )

    @property
    def layers(self) -> list[LayerKV]:
        shape = self.architecture
        tiles = self.blocks, shape.layers, 2, shape.kv_heads, -1
        if self._int8:
            levels, scales = torch.split(self._memory, [self._cells * shape.head_dim, self._cells * 4], 1)
            parts = [levels.view(torch.int8).view(tiles), scales.view(torch.float32).view(tiles)]
        else:
            parts = [self._memory.view(torch.float32).view(tiles)]
        layers = []
        for index in range(shape.layers):
            k, v, *steps = (part[:, index, side] for part in parts for side in range(2))
            k = torch.unflatten(k, 2, (shape.head_dim, BLOCK_TOKENS)).transpose(2, 3)
            layers.append(LayerKV(k, torch.unflatten(v, 2, (BLOCK_TOKENS, shape.head_dim)), *steps))
        return layers

    def read(self, ids: Sequence[int]) -> Tensor:
        data = torch.empty(len(ids), self.block_bytes, dtype=torch.uint8)
        self._kernels.copy_blocks(self.struct, ids, data, inward=False)
        return data

    def write(self, ids: Sequence[int], data: Tensor) -> None:
        self._kernels.copy_blocks(self.struct, ids, data.contiguous(), inward=True)

    def copy(self, sources: Sequence[int], targets: Sequence[int], turns: Tensor) -> None:
        self._kernels.copy_cells(self.struct, sources, targets, turns.contiguous(), self.architecture.first_rotated)

    def prefault(self, ids: Sequence[int]) -> bool:
        block = next((each for each in ids if each not in self._prefaulted), None)
        if block is not None:
            self._memory[block, :: mmap.PAGESIZE].bitwise_or_(0)
            self._prefaulted.add(block)
        return block is not None

    def converted(self, kv_format: KVFormat) -> "CpuCache":
        new = CpuCache(self._kernels, self.architecture, self.blocks, kv_format)
        # A block that was never written has no first key, and stays untouched in the new cache too.
        written = self._memory[:, : BLOCK_TOKENS * self.architecture.head_dim].any(1).nonzero()[:, 0].tolist()
        for start in range(0, len(written), _CONVERTED_AT_ONCE):
            ids = written[start : start + _CONVERTED_AT_ONCE]
            new.write(ids, new._encode(self._decode(self.read(ids))))
        return new

    def _decode(self, data: Tensor) -> Tensor:
        """From blocks' bytes to [blocks, cells, head_dim] in fp32."""
        if not self._int8:
            return data.view(torch.float32).view(len(data), self._cells, -1)
        levels, scales = data[:, : -4 * self._cells], data[:, -4 * self._cells :]
        return levels.view(torch.int8).view(len(data), self._cells, -1) * scales.view(torch.float32)[..., None]

    def _encode(self, values: Tensor) -> Tensor:
        parts = to_int8(values) if self._int8 else (values,)
        return torch.cat([part.flatten(1).view(torch.uint8) for part in parts], 1)
