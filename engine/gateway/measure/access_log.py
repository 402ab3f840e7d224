"""One line of JSON for each request: who sent it, how it ended and where its time went. Never its text."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from engine.gateway import limits
from engine.gateway.measure.line_file import LineFile
from engine.gateway.measure.tracker import RequestTracker

_FLUSH_S = 0.5
_DIGITS = 5  # of a second


class AccessLog:
    """Without a `path` nothing is logged. No request waits for the disk."""

    def __init__(self, path: Path | None = None) -> None:
        self._file = LineFile(path, limits.ACCESS_LOG_BYTES, "write the access log") if path else None
        self._unwritten: list[dict[str, object]] = []

    def add(self, request_id: str, route: str, status: int, arrived_at: float, tracker: RequestTracker | None) -> None:
        """`route` is a method and a pattern. A path may hold an id that is a secret."""
        if self._file is None or len(self._unwritten) >= limits.UNWRITTEN_ACCESS_LINES:
            return
        entry: dict[str, object] = {"time": datetime.now(UTC), "id": request_id, "route": route, "status": status}
        entry["total_s"] = round(time.monotonic() - arrived_at, _DIGITS)
        self._unwritten.append(entry | _measured(tracker) if tracker else entry)

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Write inside the block, and what is left on leaving it."""
        stopped = asyncio.Event()
        writer = asyncio.create_task(self._write_until(stopped))
        try:
            yield
        finally:
            stopped.set()
            await writer

    async def _write_until(self, stopped: asyncio.Event) -> None:
        while self._file and (self._unwritten or not stopped.is_set()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stopped.wait(), _FLUSH_S)
            entries, self._unwritten = self._unwritten, []
            if entries:
                await asyncio.to_thread(self._file.append_or_warn, msgspec.json.Encoder().encode_lines(entries))


def _measured(tracker: RequestTracker) -> dict[str, object]:
    return {
        "class": tracker.traffic_class,
        "tenant": tracker.tenant or None,
        "model": tracker.model or None,
        "worker": tracker.worker,
        "outcome": tracker.outcome,
        "prompt_tokens": tracker.prompt_tokens,
        "cached_tokens": tracker.cached_tokens,
        "output_tokens": tracker.output_tokens,
        **{name: round(seconds, _DIGITS) for name, seconds in tracker.phases()._asdict().items()},
    }
