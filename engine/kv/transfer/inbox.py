"""Where requests that await KV meet their transfers, whichever comes first."""

import asyncio
from collections.abc import Callable

from engine.kv.payload import KvPayload
from engine.kv.transfer.protocol import TransferLimits

MAX_SETTLED = 4096


class Inbox:
    """Calls `deliver` once for each expected request that is not dropped: with its KV, or with None to recompute."""

    def __init__(self, limits: TransferLimits, deliver: Callable[[str, KvPayload | None], None]) -> None:
        self._limits = limits
        self._deliver = deliver
        self._expected: dict[str, asyncio.TimerHandle] = {}
        self._settled: dict[str, tuple[KvPayload | None, asyncio.TimerHandle]] = {}
        self._parts: dict[str, tuple[list[KvPayload], asyncio.TimerHandle]] = {}

    def expect(self, request_id: str) -> None:
        if request_id in self._settled:
            self._deliver(request_id, self._settled[request_id][0])
            self._remember(request_id, None)
        else:
            later = asyncio.get_running_loop().call_later
            self._expected[request_id] = later(self._limits.awaiting_s, self.settle, request_id, None)

    def settle(self, request_id: str, payload: KvPayload | None) -> None:
        """Decide a request's KV; None means recompute. Only the first call for a request counts."""
        if timer := self._expected.pop(request_id, None):
            timer.cancel()
            self._deliver(request_id, payload)
            self._remember(request_id, None)
        elif request_id not in self._settled:
            self._remember(request_id, payload)

    def drop(self, request_id: str) -> None:
        if timer := self._expected.pop(request_id, None):
            timer.cancel()
        self._remember(request_id, None)

    def keep_part(self, part: KvPayload) -> None:
        """Holds a part of a transfer until its last part comes, or the request is settled in another way."""
        parts = self._take_parts(part.id)
        timer = asyncio.get_running_loop().call_later(self._limits.awaiting_s, self.settle, part.id, None)
        self._parts[part.id] = [*parts, part], timer

    def parts(self, request_id: str) -> list[KvPayload]:
        return self._parts[request_id][0] if request_id in self._parts else []

    def wants(self, request_id: str) -> bool:
        return request_id not in self._settled

    def _remember(self, request_id: str, payload: KvPayload | None) -> None:
        """Notes a request as settled. A payload of None means that its KV is no longer wanted."""
        self._forget(request_id)
        self._take_parts(request_id)
        if len(self._settled) >= MAX_SETTLED:
            self._forget(next(iter(self._settled)))
        # KV that expires leaves the mark behind, so that a request that comes later still does not wait for it.
        expire = (lambda: self._remember(request_id, None)) if payload else (lambda: self._forget(request_id))
        self._settled[request_id] = payload, asyncio.get_running_loop().call_later(self._limits.unclaimed_s, expire)

    def _take_parts(self, request_id: str) -> list[KvPayload]:
        parts, timer = self._parts.pop(request_id, ([], None))
        if timer:
            timer.cancel()
        return parts

    def _forget(self, request_id: str) -> None:
        if entry := self._settled.pop(request_id, None):
            entry[1].cancel()
