"""The decode worker's end. KV lands in host memory, and takes device blocks only when its request is admitted."""

import asyncio
import logging
import socket
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.knobs import BLOCK_TOKENS
from engine.kv.codec import Codec
from engine.kv.keys import blocks_for
from engine.kv.payload import KvPayload
from engine.kv.transfer.channel import TransferChannel, pieces
from engine.kv.transfer.inbox import Inbox
from engine.kv.transfer.protocol import Decline, Done, TransferError, TransferLimits, TransferOffer, Wait, Want

MAX_CONNECTIONS = 512
_KEEPALIVES_PER_STALL = 5
log = logging.getLogger(__name__)


class ReceiverSpec(NamedTuple):
    """What the engine can take now."""

    layout: str
    block_bytes: int
    tokens: int
    codec: Codec | None = None  # if it takes packed blocks


class Receiver:
    """`cached` says how many leading blocks of an offer need not be sent."""

    def __init__(
        self,
        secret: bytes,
        limits: TransferLimits,
        inbox: Inbox,
        accepts: Callable[[], ReceiverSpec],
        cached: Callable[[list[bytes]], int],
    ) -> None:
        self.pending: Counter[str] = Counter()  # bytes in each class's payloads
        self._secret = secret
        self._limits = limits
        self._inbox = inbox
        self._accepts = accepts
        self._cached = cached
        self._freed = asyncio.Event()

    async def serve(self, listener: socket.socket) -> None:
        """Until cancelled."""
        listener.setblocking(False)
        room = asyncio.Semaphore(MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as connections:
            while await room.acquire():
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError as error:
                    log.warning("can't accept a KV connection: %s", error)
                    room.release()
                    await asyncio.sleep(1)
                else:
                    connections.create_task(self._serve_connection(connection)).add_done_callback(
                        lambda _: room.release()
                    )

    async def _serve_connection(self, connection: socket.socket) -> None:
        try:
            with connection, closing(TransferChannel(connection, self._limits.stall_s)) as channel:
                await channel.handshake(self._secret, as_sender=False)
                while await channel.idle():
                    await self._answer(channel, await channel.receive(TransferOffer))
        except ConnectionError:
            pass  # the sender's abort, or its end; it reports a failure itself
        except (OSError, TransferError, MemoryError) as error:
            log.warning("a KV connection failed: %s", str(error) or "it stalled")
        except Exception:  # or the task group would end, and the listener with it
            log.exception("a KV connection failed")

    async def _answer(self, channel: TransferChannel, offer: TransferOffer) -> None:
        taken = False
        try:
            async with asyncio.timeout(self._limits.transfer_s):
                channel.mark(offer.mark % 64)
                while not (reason := self._decline_reason(offer)) and self._is_full(offer.traffic_class):
                    await channel.send(Wait())
                    self._freed.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._freed.wait(), self._limits.stall_s / _KEEPALIVES_PER_STALL)
                if reason:
                    await channel.send(Decline(reason))
                else:
                    await self._take(channel, offer)
                    taken = True
        finally:
            if not taken:
                self._inbox.settle(offer.id, None)

    def _decline_reason(self, offer: TransferOffer) -> str | None:
        accepts = self._accepts()
        if (offer.layout, offer.block_bytes) != (accepts.layout, accepts.block_bytes):
            return f"the workers differ: {offer.layout} is not {accepts.layout}"
        if offer.packed and not accepts.codec:
            return "the receiver takes no packed KV"
        if not 0 <= offer.tokens <= accepts.tokens or len(offer.keys) != blocks_for(offer.tokens):
            return f"{offer.tokens} tokens in {len(offer.keys)} blocks do not fit the receiver"
        before = parts[-1].keys if (parts := self._inbox.parts(offer.id)) else None
        if not 0 <= offer.first_block <= len(offer.keys) or before not in (None, offer.keys[: offer.first_block]):
            return "the part does not continue those before it"
        return None if self._inbox.wants(offer.id) else "the request no longer waits for it"

    def _is_full(self, traffic_class: str) -> bool:
        """A class below its limit may pass it by one payload, so that a prompt of any length can cross."""
        return self.pending[traffic_class] >= self._limits.class_bytes

    async def _take(self, channel: TransferChannel, offer: TransferOffer) -> None:
        """Only whole prompts count against a class's room, so parts never wait for each other. The senders' device
        tiers bound them."""
        parts, codec = self._inbox.parts(offer.id), self._accepts().codec if offer.packed else None
        first = offer.first_block
        if not parts:
            first = max(first, self._cached(offer.keys[: offer.tokens // BLOCK_TOKENS]))
        start = parts[0].first_block if parts and not offer.more else first
        data = np.empty((len(offer.keys) - start, offer.block_bytes), np.uint8)
        payload = KvPayload(offer.id, offer.keys, range(start * BLOCK_TOKENS, offer.tokens), data, offer.reused)
        counted = 0 if offer.more else data.nbytes
        self.pending[offer.traffic_class] += counted
        # However the payload ends, on whichever thread, its class gets the room back.
        release = weakref.finalize(payload, self._release, asyncio.get_running_loop(), offer.traffic_class, counted)
        try:
            await channel.send(Want(first))
            coming = data[first - start :]
            packed = np.empty((len(coming), codec.packed_bytes), np.uint8) if codec else coming
            await self._read(channel, packed)
            if codec:
                await asyncio.to_thread(codec.unpack, packed, coming)
            if start < first:
                await asyncio.to_thread(np.concatenate, [part.data for part in parts], out=data[: first - start])
        except BaseException:
            release()  # the traceback may keep the payload alive
            raise
        if not offer.more:
            self._inbox.settle(offer.id, payload)
        elif len(data) and self._inbox.wants(offer.id):
            self._inbox.keep_part(payload)
        await channel.send(Done())

    async def _read(self, channel: TransferChannel, blocks: NDArray[np.uint8]) -> None:
        said = time.monotonic()
        for piece in pieces(blocks):
            await channel.read_into(piece)
            if time.monotonic() - said > self._limits.stall_s / _KEEPALIVES_PER_STALL:
                await channel.send(Wait())
                said = time.monotonic()

    def _release(self, loop: asyncio.AbstractEventLoop, traffic_class: str, size: int) -> None:
        def release() -> None:
            self.pending[traffic_class] -= size
            self._freed.set()

        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(release)
