"""Stored responses, one file each. They hold prompts, so no other process reads their folder and no backup has it."""

import asyncio
import contextlib
import hashlib
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from engine.gateway import limits
from engine.gateway.dialects.conversation import Json

_SWEEP_S = 60
_FILE_BLOCK_BYTES = 4096  # the least that a file takes on a disk
T = TypeVar("T")
log = logging.getLogger(__name__)


class StoredResponse(msgspec.Struct):
    response: Json
    messages: list[Json]  # the whole conversation up to its end, without the instructions


class _FileEntry(NamedTuple):
    size_bytes: int
    written_at: float


class ResponseStore:
    """Without a `folder` nothing is stored.

    A file's name is made from its owner and its id, so nobody else finds it. One thread does all the work.
    """

    def __init__(self, folder: Path | None = None, clock: Callable[[], float] = time.time) -> None:
        self._folder, self._clock = folder, clock
        self._thread = ThreadPoolExecutor(1, "responses")
        self._files: defaultdict[str, dict[Path, _FileEntry]] = defaultdict(dict)  # of each owner, the oldest first
        self._used_bytes = Counter[str]()
        self._is_failing = False

    async def get(self, owner: str, response_id: str) -> StoredResponse | None:
        return await self._run(self._read, self._path(owner, response_id)) if self._folder else None

    async def put(self, owner: str, stored: StoredResponse) -> bool:
        """Whether it was stored. On a full disk the answer is still worth having."""
        return bool(self._folder) and await self._run(self._write, self._path(owner, stored.response["id"]), stored)

    async def delete(self, owner: str, response_id: str) -> bool:
        """Whether it was there."""
        if await self.get(owner, response_id) is None:
            return False
        await self._run(self._remove, self._path(owner, response_id))
        return True

    async def expire_forever(self) -> None:
        """It starts with the files that an earlier gateway left."""
        await self._run(self._scan)
        while True:
            await self._run(self._expire)
            await asyncio.sleep(_SWEEP_S)

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _path(self, owner: str, response_id: str) -> Path:
        assert self._folder
        return self._folder / f"{_digest(owner)}-{_digest(response_id)}"

    def _read(self, path: Path) -> StoredResponse | None:
        try:
            if self._has_expired(path.stat().st_mtime):
                return None
            return msgspec.json.decode(path.read_bytes(), type=StoredResponse)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):  # a crash may have left half a file
            return None

    def _write(self, path: Path, stored: StoredResponse) -> bool:
        data = msgspec.json.encode(stored)
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.touch(mode=0o600)
            path.write_bytes(data)
            self._index(path, len(data), self._clock())
            self._make_room()
        except OSError as error:
            if not self._is_failing:
                log.warning("can't store responses in %s: %s; serving goes on", path.parent, error.strerror)
            self._is_failing = True
            with contextlib.suppress(OSError):
                self._remove(path)
            return False
        self._is_failing = False
        return True

    def _make_room(self) -> None:
        """The owner who has stored the most loses its oldest, so one key cannot push out the others' responses."""
        while self._used_bytes.total() > limits.STORED_RESPONSES_BYTES:
            ((owner, _),) = self._used_bytes.most_common(1)
            self._remove(next(iter(self._files[owner])))

    def _scan(self) -> None:
        found: list[tuple[os.stat_result, Path]] = []
        for path in self._folder.glob("*-*") if self._folder else ():
            with contextlib.suppress(OSError):
                found.append((path.stat(), path))
        for status, path in sorted(found, key=lambda each: each[0].st_mtime):
            self._index(path, status.st_size, status.st_mtime)

    def _expire(self) -> None:
        files = [each for owned in self._files.values() for each in owned.items()]
        for path in [path for path, entry in files if self._has_expired(entry.written_at)]:
            with contextlib.suppress(OSError):  # the next sweep tries again
                self._remove(path)

    def _has_expired(self, written_at: float) -> bool:
        return self._clock() - written_at >= limits.RESPONSE_KEPT_S

    def _index(self, path: Path, size_bytes: int, written_at: float) -> None:
        owner = _owner_of(path)
        if path not in self._files[owner]:
            entry = self._files[owner][path] = _FileEntry(max(size_bytes, _FILE_BLOCK_BYTES), written_at)
            self._used_bytes[owner] += entry.size_bytes

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        owner = _owner_of(path)
        if entry := self._files[owner].pop(path, None):
            self._used_bytes[owner] -= entry.size_bytes
        if not self._files[owner]:
            del self._files[owner], self._used_bytes[owner]


def _owner_of(path: Path) -> str:
    return path.name.partition("-")[0]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
