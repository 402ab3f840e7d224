"""Tallies as they are stored: Zstandard over MessagePack. They are summed in this form, which is many times faster."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from engine.sketch import Sketch
from planner.metrics.tally import Counts, Tally
from planner.record.archive import Rollup

_TYPES = {width: np.dtype(f"<u{width}") for width in (1, 2, 4, 8)}


class Buckets(msgspec.Struct, array_like=True, gc=False):
    """A sketch's counts from bucket `first` on, as little-endian integers of `width` bytes."""

    first: int
    width: int
    data: bytes
    count: int  # their sum

    @property
    def counts(self) -> NDArray[np.uint64]:
        return np.frombuffer(self.data, _TYPES[self.width])

    def count_from(self, bucket: int) -> int:
        tail = self.data[max(bucket - self.first, 0) * self.width :]
        return int(np.add.reduce(np.frombuffer(tail, _TYPES[self.width]))) if tail else 0


class Packed(msgspec.Struct, array_like=True, gc=False):
    counts: dict[str, float] = {}
    sketches: dict[str, Buckets] = {}
    peaks: dict[str, float] = {}


_DECODER = msgspec.msgpack.Decoder(dict[str, Packed])


def encode(subjects: Mapping[str, Packed]) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(subjects))


def decode(body: bytes) -> dict[str, Packed]:
    return _DECODER.decode(zstandard.decompress(body))


def pack(tally: Tally) -> Packed:
    sketches = {}
    for name, sketch in tally.sketches.items():
        keys = np.fromiter(sketch.buckets, np.int64)
        counts = np.zeros(np.ptp(keys) + 1, np.uint64)
        counts[keys - keys.min()] = list(sketch.buckets.values())
        sketches[name] = _narrowed(int(keys.min()), counts)
    return Packed(dict(tally.counts), sketches, dict(tally.peaks))


def unpack(packed: Packed) -> Tally:
    sketches = {}
    for name, buckets in packed.sketches.items():
        (used,) = buckets.counts.nonzero()
        sketches[name] = Sketch(dict(zip((used + buckets.first).tolist(), buckets.counts[used].tolist(), strict=True)))
    return Tally(Counts(packed.counts), sketches, dict(packed.peaks))


def summed(parts: Sequence[Packed]) -> Packed:
    if len(parts) == 1:
        return parts[0]
    counts = set[str]().union(*(part.counts for part in parts))
    sketches = set[str]().union(*(part.sketches for part in parts))
    peaks = set[str]().union(*(part.peaks for part in parts))
    return Packed(
        {name: sum([part.counts.get(name, 0) for part in parts]) for name in counts},
        {name: _merged([part.sketches[name] for part in parts if name in part.sketches]) for name in sketches},
        {name: max(part.peaks.get(name, 0) for part in parts) for name in peaks},
    )


def summed_by_subject(rollups: Iterable[Mapping[str, Packed]]) -> dict[str, Packed]:
    parts = defaultdict(list)
    for rollup in rollups:
        for subject, packed in rollup.items():
            parts[subject].append(packed)
    return {subject: summed(own) for subject, own in parts.items()}


def total(rollups: Iterable[Rollup]) -> dict[str, Packed]:
    return summed_by_subject(decode(rollup.body) for rollup in rollups)


def _merged(parts: Sequence[Buckets]) -> Buckets:
    first = min(part.first for part in parts)
    table = np.zeros((len(parts), max(part.first + len(part.data) // part.width for part in parts) - first), np.uint64)
    for row, part in zip(table, parts, strict=True):
        counts = part.counts
        row[part.first - first : part.first - first + len(counts)] = counts
    return _narrowed(first, table.sum(axis=0))


def _narrowed(first: int, counts: NDArray[np.uint64]) -> Buckets:
    width = np.min_scalar_type(counts.max()).itemsize
    return Buckets(first, width, counts.astype(_TYPES[width]).tobytes(), int(counts.sum()))
