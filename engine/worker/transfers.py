"""Ties both ends of KV transfer to this worker's engine."""

import asyncio
import logging
import socket
from collections.abc import Callable
from functools import partial

from engine.core import Prefilled
from engine.kv.parcel import Parcel
from engine.kv.transfer.inbox import Inbox
from engine.kv.transfer.protocol import Limits, TransferError
from engine.kv.transfer.receiver import Accepts, Receiver
from engine.kv.transfer.sender import Route, Sender
from engine.messages import Output
from engine.reports import WorkerInfo
from engine.worker.runner import Runner

log = logging.getLogger(__name__)


class Transfers:
    """Lives on the sockets' thread."""

    def __init__(self, runner: Runner, info: WorkerInfo, secret: bytes) -> None:
        self._runner = runner
        self._engine = runner.engine
        self._info = info
        self._has_secret = bool(secret)
        self._sending: dict[str, asyncio.Task[None]] = {}
        limits = Limits()
        self.inbox = Inbox(limits, self._deliver)
        self._sender = Sender(secret, limits, lambda name: self._engine.knobs.of(name).mark, self._hold)
        self._receiver = Receiver(secret, limits, self.inbox, self._accepts, self._cached)

    def listen(self, listener: socket.socket) -> None:
        self._listening = asyncio.create_task(self._receiver.serve(listener))

    def send(self, prefilled: Prefilled, tell: Callable[[list[Output]], None]) -> None:
        """`tell` hears how it ended, unless it is aborted."""
        self._sending[prefilled.request.id] = asyncio.create_task(self._send(prefilled, tell))

    def abort(self, request_id: str) -> None:
        if task := self._sending.pop(request_id, None):
            task.cancel()

    async def _send(self, prefilled: Prefilled, tell: Callable[[list[Output]], None]) -> None:
        request, parcel, formats_key, cached_tokens = prefilled
        assert request.send_to
        try:
            if not self._has_secret:
                raise TransferError("SETPOINT_KV_SECRET is not set")
            route = Route(request.send_to, request.traffic_class)
            sent = await self._sender.send(route, parcel, self._layout(formats_key))
            output = Output(request.id, finish="sent", transfer_s=sent.seconds, transfer_bytes=sent.bytes)
        except Exception as error:
            output = Output(request.id, finish="error", error=f"the KV transfer failed: {error}")
            log.warning("%s; the prompt will be recomputed", output.error)
        output.cached_tokens = cached_tokens
        del self._sending[request.id]
        tell([output])

    def _layout(self, formats_key: str) -> str:
        return f"{self._info.model} on {self._info.backend} in {formats_key}"

    def _accepts(self) -> Accepts:
        return Accepts(self._layout(self._engine.knobs.key), self._engine.model.block_bytes, self._info.context_tokens)

    def _cached(self, keys: list[bytes]) -> int:
        """Answered without waiting for a step. Should the prefix be evicted after all, the prompt is recomputed."""
        cache = self._engine.scheduler.cache
        count = cache.match(keys)
        self._runner.post(partial(cache.touch, keys[:count]))
        return count

    def _deliver(self, request_id: str, parcel: Parcel | None) -> None:
        self._runner.post(partial(self._engine.deliver, request_id, parcel))

    def _hold(self, traffic_class: str, held: bool) -> None:
        self._runner.post(partial(self._engine.scheduler.hold, traffic_class, held))
