"""Memory that streams fast, costs nothing until it is written, and goes back to the system when it is dropped."""

import contextlib
import mmap
import weakref

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_SLAB = 256 << 20
_ALIGNMENT = 64


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def pages(size: int) -> Tensor:
    """Zeroed bytes on huge pages, where the system has them. Reading a little past the end is harmless."""
    rounded = size + -size % _HUGE_PAGE  # or the mapping's place would decide whether the last page is huge
    mapping = mmap.mmap(-1, rounded + _HUGE_PAGE + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    whole = torch.frombuffer(mapping, dtype=torch.uint8)
    start = -whole.data_ptr() % _HUGE_PAGE
    return whole[start : start + size]


class Slab:
    def __init__(self, size: int) -> None:
        self.memory, self.used = pages(size), 0


class Arena:
    """Lays matrices end to end, as most are smaller than a huge page. A slab lives as long as any of its matrices."""

    def __init__(self) -> None:
        self._open: weakref.ref[Slab] | None = None

    def take(self, size: int) -> tuple[Slab, int]:
        """The slab to hold on to, and an address in it."""
        slab = self._open() if self._open else None
        if slab is None or slab.used + size > len(slab.memory):
            slab = Slab(max(size, _SLAB))
            self._open = weakref.ref(slab)
        start = slab.memory.data_ptr() + slab.used
        slab.used += aligned(size)
        return slab, start
