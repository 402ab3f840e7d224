"""A file of lines that only grows, up to a size."""

import logging
import os
from pathlib import Path

log = logging.getLogger(__name__)


class LineFile:
    """Only its owner can read it. At `max_bytes` it becomes NAME.1, in place of the one before."""

    def __init__(self, path: Path, max_bytes: int, action: str) -> None:
        self._path, self._max_bytes, self._action = path, max_bytes, action
        self._is_failing = False

    def append(self, lines: bytes) -> None:
        """All of the lines or none. Raises OSError."""
        if self._path.is_file() and self._path.stat().st_size >= self._max_bytes:
            self._path.replace(f"{self._path}.1")
        with open(self._path, "ab", buffering=0, opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
            whole = file.tell()
            if file.write(lines) != len(lines):
                file.truncate(whole)  # half a line would make the whole file unreadable
                raise OSError("the disk is full")

    def append_or_warn(self, lines: bytes) -> None:
        """A run of failures gives one warning."""
        try:
            self.append(lines)
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                log.warning("can't %s in %s: %s; serving goes on", self._action, self._path, error.strerror or error)
            self._is_failing = True
