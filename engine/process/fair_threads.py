"""Threads for work that is too slow for an event loop, shared so that no client can keep another waiting.

Work that has begun cannot be interrupted. So each priority may use two threads, whatever lower ones are doing. A third
is kept for a client that has nothing running, and for work that is much smaller than what runs.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from engine.process.work_queue import Submitter, WorkQueue

_USUAL_THREADS = 2
_MOST_THREADS = 16
_MUCH_SMALLER = 4
_OVERTAKEN_S = 1e-4  # for each byte of its input: how long a client's smaller work may pass its larger
T = TypeVar("T")


@dataclass(eq=False)
class _Work:
    client: Submitter
    size_bytes: int
    function: Callable[[], Any] | None  # None once nobody waits for it
    result: asyncio.Future[Any]


class FairThreads:
    """For one event loop."""

    def __init__(self, name: str) -> None:
        self._threads = ThreadPoolExecutor(_MOST_THREADS, name)
        self._waiting: WorkQueue[_Work] = WorkQueue()
        self._running: set[_Work] = set()

    async def run(self, client: Submitter, size_bytes: int, function: Callable[[], T]) -> T:
        """If the call is cancelled before its turn, `function` never runs."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        work = _Work(client, size_bytes, function, result)
        if self._may_start(work):
            self._start(work)
        else:
            self._waiting.push(client, work, time.monotonic() + size_bytes * _OVERTAKEN_S)
        try:
            return await result
        finally:
            work.function = None  # frees its input

    def _may_start(self, work: _Work) -> bool:
        rivals = [each for each in self._running if each.client.priority >= work.client.priority]
        is_light = all(
            each.client != work.client or each.size_bytes > _MUCH_SMALLER * work.size_bytes for each in rivals
        )
        return len(rivals) < _USUAL_THREADS + is_light

    def _start(self, work: _Work) -> None:
        if work.function:
            self._running.add(work)
            running = asyncio.get_running_loop().run_in_executor(self._threads, work.function)
            running.add_done_callback(lambda done: self._finish(work, done))

    def _finish(self, work: _Work, done: asyncio.Future[Any]) -> None:
        self._running.remove(work)
        error = done.exception()
        if not work.result.done():
            if error:
                work.result.set_exception(error)
            else:
                work.result.set_result(done.result())
        while self._waiting and self._may_start(self._waiting.first()):
            self._start(self._waiting.pop())
