"""Blocks of KV as files, one each. A file is its block and a checksum over its name and that block."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

CHECKSUM_BYTES = 16
_NAME = re.compile(r"[0-9a-f]{64}\.kv")


class BlockFiles:
    """It touches no file but those named like its own. No method raises for the state of the disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def scan(self) -> list[tuple[bytes, int]]:
        """The name and size of each file, the least recently used first."""
        found = []
        with suppress(OSError):
            for path in self.folder.glob("??/*.kv"):
                with suppress(OSError):
                    if _NAME.fullmatch(path.name) and path.name.startswith(path.parent.name):
                        facts = path.stat()
                        found.append((facts.st_mtime_ns, bytes.fromhex(path.stem), facts.st_size))
        return [(name, size) for _, name, size in sorted(found)]

    def write(self, name: bytes, block: NDArray[np.uint8]) -> OSError | None:
        """A write that a crash cuts short fails its checksum, so it needs neither a rename nor a sync."""
        path = self._path(name)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with open(path, "wb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
                file.write(block.data)
                file.write(_checksum(name, block))
        except OSError as error:
            self.delete([name])
            return error
        return None

    def read_into(self, name: bytes, block: NDArray[np.uint8]) -> bool:
        """False if the file is gone, damaged or another block's."""
        try:
            with self._path(name).open("rb") as file:
                whole = file.readinto(block.data) == len(block)
                return whole and file.read(CHECKSUM_BYTES + 1) == _checksum(name, block)
        except OSError:
            return False

    def stamp(self, names: Iterable[bytes]) -> None:
        """Mark them as just used, in this order, for the next start."""
        for at, name in enumerate(names, time.time_ns()):
            with suppress(OSError):
                os.utime(self._path(name), ns=(at, at))

    def delete(self, names: Iterable[bytes]) -> None:
        for name in names:
            with suppress(OSError):
                self._path(name).unlink()

    def _path(self, name: bytes) -> Path:
        spelt = name.hex()
        return self.folder / spelt[:2] / f"{spelt}.kv"


def _checksum(name: bytes, block: NDArray[np.uint8]) -> bytes:
    checksum = xxh3_128(name)
    checksum.update(block.data)
    return checksum.digest()
