"""Arrays that may be larger than memory. They lie in temporary files, and are read and sorted in parts."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

PART_ITEMS = 2**18  # read at a time
RUN_BYTES = 32 * 2**20  # sorted at a time
_IN_MEMORY_BYTES = 4 * 2**20  # a small trace needs no disk


class FileArray:
    """An array that is appended to, and then read. Its file has no name, and is deleted with it."""

    def __init__(self, dtype: DTypeLike, parts: Iterable[Array] = ()) -> None:
        self.dtype, self._length = np.dtype(dtype), 0
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for part in parts:
            self.append(part)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return self.read(index, index + 1)[0].item()

    def append(self, items: Array) -> None:
        data = np.asarray(items, self.dtype).tobytes()
        try:
            self._file.seek(self._length * self.dtype.itemsize)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            way_out = "a large trace is sorted in this folder, so make room or set TMPDIR to another"
            raise OSError(error.errno, f"{error.strerror}; {way_out}", tempfile.gettempdir()) from error
        self._length += len(items)

    def read(self, start: int, stop: int) -> Array:
        self._file.seek(start * self.dtype.itemsize)
        return np.frombuffer(self._file.read(max(0, min(stop, len(self)) - start) * self.dtype.itemsize), self.dtype)

    def parts(self) -> Iterator[Array]:
        return (self.read(start, start + PART_ITEMS) for start in range(0, len(self), PART_ITEMS))


class ExternalSorter:
    """An external merge sort of numbers, or of records by their field `key`. Equal keys keep their order."""

    def __init__(self, dtype: DTypeLike, key: str | None = None) -> None:
        self._runs, self._key = FileArray(dtype), key
        self._ends = [0]  # of each sorted run
        self._waiting: list[Array] = []
        self._waiting_bytes = 0

    def add(self, items: Array) -> None:
        if not len(items):
            return
        self._waiting.append(np.ascontiguousarray(items, self._runs.dtype))
        self._waiting_bytes += self._waiting[-1].nbytes
        if self._waiting_bytes >= RUN_BYTES:
            self._end_run()

    def column(self) -> FileArray:
        return FileArray(self._runs.dtype, self.parts())

    def parts(self) -> Iterator[Array]:
        """All that was added, in order."""
        self._end_run()
        size = max(1, RUN_BYTES // 2 // self._runs.dtype.itemsize // len(self._ends))
        runs = [_SortedRun(self._runs, start, end) for start, end in pairwise(self._ends)]
        while runs := [run for run in runs if run.fill(size)]:
            # Nothing unread lies below the least of the heads' last keys. Later runs keep back what equals it.
            bound, first = min((self._keys(run.head)[-1], index) for index, run in enumerate(runs))
            taken = [
                run.take(np.searchsorted(self._keys(run.head), bound, "right" if index <= first else "left"))
                for index, run in enumerate(runs)
                if self._keys(run.head)[0] <= bound
            ]
            yield self._sorted(taken)

    def _end_run(self) -> None:
        if self._waiting:
            self._runs.append(self._sorted(self._waiting))
            self._ends.append(len(self._runs))
            self._waiting_bytes = 0

    def _sorted(self, parts: list[Array]) -> Array:
        """Empties `parts`, to free their memory."""
        items = np.frombuffer(b"".join(part.data for part in parts), self._runs.dtype)
        parts.clear()
        return np.sort(items) if self._key is None else items.take(np.argsort(items[self._key], kind="stable"))

    def _keys(self, items: Array) -> Array:
        return items if self._key is None else items[self._key]


class _SortedRun:
    """A sorted stretch of a FileArray, with its first items in memory."""

    def __init__(self, column: FileArray, start: int, end: int) -> None:
        self._column, self._start, self._end = column, start, end
        self.head = column.read(0, 0)

    def fill(self, size: int) -> bool:
        """False once all has been taken."""
        if len(self.head) <= size // 2 and self._start + len(self.head) < self._end:
            self.head = self._column.read(self._start, min(self._start + size, self._end))
        return bool(len(self.head))

    def take(self, count: np.intp) -> Array:
        taken, self.head = self.head[:count], self.head[count:]
        self._start += len(taken)
        return taken


def records(dtype: DTypeLike, *fields: Any) -> Array:
    """A structured array, from one array for each field. Any field but the first may be a single value."""
    items = np.empty(len(fields[0]), dtype)
    for name, values in zip(items.dtype.names or (), fields, strict=True):
        items[name] = values
    return items
