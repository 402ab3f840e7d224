"""Requests on their way into the engine. Adding one takes the engine's thread, so a flood is added between steps."""

import time
from collections.abc import Callable

from engine.process.work_queue import Submitter, WorkQueue

_BETWEEN_STEPS_S = 0.01


class Intake:
    """For the engine's thread alone."""

    def __init__(self) -> None:
        self._order: WorkQueue[str] = WorkQueue()
        self._adders: dict[str, Callable[[], None]] = {}  # by request id

    def __bool__(self) -> bool:
        return bool(self._order)

    def push(self, client: Submitter, request_id: str, add: Callable[[], None]) -> None:
        self._adders[request_id] = add
        self._order.push(client, request_id)

    def drop(self, request_id: str) -> None:
        self._adders.pop(request_id, None)

    def add_now(self, request_id: str) -> None:
        if add := self._adders.pop(request_id, None):
            add()

    def add_some(self) -> None:
        until = time.perf_counter() + _BETWEEN_STEPS_S
        while self._order:
            self.add_now(self._order.pop())
            if time.perf_counter() >= until:
                return
