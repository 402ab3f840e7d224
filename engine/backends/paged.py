"""A paged KV cache in plain tensors, for any backend that reads this layout."""

import math
import mmap
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from engine.checkpoint.architecture import Architecture
from engine.knobs import BLOCK_TOKENS, KVFormat

_CONVERTED_AT_ONCE = 1024  # blocks of one layer


class LayerKV(NamedTuple):
    """k and v are [blocks, kv_heads, BLOCK_TOKENS, head_dim]; int8 adds an fp32 scale for each token and head."""

    k: Tensor
    v: Tensor
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None

    def read_keys(self, blocks: Tensor) -> Tensor:
        """As fp32 [kv_heads, tokens, head_dim]."""
        keys = self.k[blocks].float() if self.k_scale is None else self.k[blocks] * self.k_scale[blocks][..., None]
        return keys.transpose(0, 1).flatten(1, 2)


def to_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1).float().clamp_min(1e-12) / 127
    return (x / scale[..., None]).round_().to(torch.int8), scale


class PagedCache:
    """`dtype` is what the format `full` means."""

    def __init__(
        self, architecture: Architecture, blocks: int, kv_format: KVFormat, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.architecture, self.blocks, self.kv_format = architecture, blocks, kv_format
        self.dtype, self.device = dtype, device
        shape = (architecture.layers, 2, blocks, architecture.kv_heads, BLOCK_TOKENS)
        self.data = _zeros((*shape, architecture.head_dim), torch.int8 if kv_format == "int8" else dtype, device)
        self.scales = _zeros(shape, torch.float32, device) if kv_format == "int8" else None
        parts = [self.data] if self.scales is None else [self.data, self.scales]
        self.layers = [LayerKV(*(half for part in parts for half in part[i])) for i in range(architecture.layers)]
        self.block_bytes = sum(part.nbytes for part in parts) // blocks
        # Indexing is paid for each element, so blocks move as 8-byte words.
        self._words = [part.flatten(3).view(torch.int64).movedim(2, 0) for part in parts]

    def read(self, ids: Sequence[int] | Tensor) -> Tensor:
        index = torch.as_tensor(ids, dtype=torch.int64, device=self.device)
        parts = [words[index].flatten(1) for words in self._words]
        return (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).view(torch.uint8)

    def write(self, ids: Sequence[int] | Tensor, data: Tensor) -> None:
        index = torch.as_tensor(ids, dtype=torch.int64, device=self.device)
        parts = torch.split(data.view(torch.int64), [words[0].numel() for words in self._words], 1)
        for words, part in zip(self._words, parts, strict=True):
            words.index_copy_(0, index, torch.unflatten(part, 1, words.shape[1:]))

    def copy(self, sources: Sequence[int] | Tensor, targets: Sequence[int] | Tensor, turns: Tensor) -> None:
        source, target = (torch.as_tensor(slots, device=self.device) for slots in (sources, targets))
        blocks, cells = source // BLOCK_TOKENS, source % BLOCK_TOKENS
        kv = self.data[:, :, blocks, :, cells].float()  # [tokens, layers, 2, kv_heads, head_dim]
        if self.scales is not None:
            kv *= self.scales[:, :, blocks, :, cells][..., None]
        kv = torch.cat(kv.unbind(2), -1)
        first, second = kv.narrow(-1, self.architecture.first_rotated, turns.shape[1]).chunk(2, -1)
        cos, sin = turns[:, None].chunk(2, -1)
        first[:], second[:] = first * cos - second * sin, second * cos + first * sin
        kv, blocks, cells = torch.stack(kv.chunk(2, -1), 2), target // BLOCK_TOKENS, target % BLOCK_TOKENS
        if self.scales is not None:
            kv, self.scales[:, :, blocks, :, cells] = to_int8(kv)
        self.data[:, :, blocks, :, cells] = kv.to(self.data.dtype)

    def prefault(self, ids: Sequence[int]) -> bool:
        """Beside a step in plain torch, page faults are not worth sparing."""
        return False

    def converted(self, kv_format: KVFormat) -> "PagedCache":
        new = PagedCache(self.architecture, self.blocks, kv_format, self.dtype, self.device)
        # Blocks that were never written stay untouched, so that they still take no memory on the host.
        written = self._words[0][:, 0, 0].ne(0).any(1).nonzero()[:, 0]
        for layer in range(self.architecture.layers):
            for ids in torch.split(written, _CONVERTED_AT_ONCE):
                values = self.data[layer][:, ids].float()
                if self.scales is not None:
                    values *= self.scales[layer][:, ids, ..., None]
                if new.scales is not None:
                    values, new.scales[layer][:, ids] = to_int8(values)
                new.data[layer][:, ids] = values.to(new.data.dtype)
        return new


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """On the host, pages take memory only once written, and go back to the system with the tensor."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return torch.frombuffer(pages, dtype=dtype).view(shape)
