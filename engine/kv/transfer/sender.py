"""The prefill worker's end. Each class has a connection of its own, so none queues behind another in a socket."""

import asyncio
import math
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from typing import NamedTuple

from engine.kv.codec import Codec, pays
from engine.kv.payload import KvPayload
from engine.kv.transfer.channel import TransferChannel, pieces
from engine.kv.transfer.protocol import Answer, Decline, Done, TransferError, TransferLimits, TransferOffer, Wait, Want

_TIMED_FROM_BYTES = 2**18  # a smaller transfer says more of latency than of the link's speed


class Destination(NamedTuple):
    address: tuple[str, int]
    traffic_class: str


class TransferResult(NamedTuple):
    seconds: float
    bytes: int


class Sender:
    """`mark` gives a class's DSCP now. `hold` is told when a class's pending bytes cross their limit, either way."""

    def __init__(
        self, secret: bytes, limits: TransferLimits, mark: Callable[[str], int], hold: Callable[[str, bool], None]
    ) -> None:
        self._secret = secret
        self._limits = limits
        self._mark = mark
        self._hold = hold
        self._locks: defaultdict[Destination, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._open: dict[Destination, TransferChannel] = {}  # between transfers
        self._stalls: Counter[Destination] = Counter()
        self._pending: Counter[str] = Counter()
        self._link_bytes_per_s: dict[Destination, float] = {}
        self._codec_bytes_per_s: float | None = None

    async def send(
        self, destination: Destination, payload: KvPayload, layout: str, codec: Codec | None = None
    ) -> TransferResult:
        """With a codec, it packs the blocks if that pays. Raises TransferError. Cancel it to abort."""
        self._count(destination.traffic_class, payload.data.nbytes)
        stalls = self._stalls[destination]
        try:
            async with asyncio.timeout(self._limits.transfer_s), self._locks[destination]:
                if self._stalls[destination] != stalls:  # or, on a dead link, each would wait out its own stall in turn
                    raise TransferError("the transfer ahead of it stalled")
                offered, codec = time.monotonic(), codec if codec and self._pays(destination, codec) else None
                try:
                    sent = await self._send(destination, payload, layout, codec)
                except TimeoutError:
                    self._stalls[destination] += 1
                    raise
        except OSError as error:
            raise TransferError(str(error) or "it stalled") from error
        finally:
            self._count(destination.traffic_class, -payload.data.nbytes)
        return TransferResult(time.monotonic() - offered, sent)

    def prune(self, classes: Container[str]) -> None:
        """Close the idle connections of other classes than these, and those whose receiver has gone."""
        for destination, channel in list(self._open.items()):
            if not self._pending[destination.traffic_class] and (
                destination.traffic_class not in classes or channel.has_ended
            ):
                self._open.pop(destination).close()
        for destination in self._locks.keys() - self._open.keys():
            if not (self._pending[destination.traffic_class] or self._locks[destination].locked()):
                for by_destination in (self._locks, self._stalls, self._link_bytes_per_s):
                    by_destination.pop(destination, None)

    def _pays(self, destination: Destination, codec: Codec) -> bool:
        """Whether packing pays, by the speed of this class's last transfer. The first transfer is never packed."""
        self._codec_bytes_per_s = self._codec_bytes_per_s or codec.bytes_per_s()
        link = self._link_bytes_per_s.get(destination, math.inf)
        return pays(link, codec.block_bytes / codec.packed_bytes, self._codec_bytes_per_s)

    async def _send(self, destination: Destination, payload: KvPayload, layout: str, codec: Codec | None) -> int:
        name, shape = destination.traffic_class, (payload.positions.stop, payload.data.shape[1])
        offer = TransferOffer(payload.id, name, self._mark(name), layout, *shape, payload.keys, payload.reused)
        offer.first_block, offer.more, offer.packed = payload.first_block, payload.more, bool(codec)
        channel, answer = await self._offer(destination, offer)
        try:
            while isinstance(answer, Wait):
                answer = await channel.receive(Answer)
            if isinstance(answer, Want):
                blocks = payload.data[answer.first_block - payload.first_block :]
                blocks = await asyncio.to_thread(codec.pack, blocks) if codec else blocks
                started = time.monotonic()
                for piece in pieces(blocks):
                    channel.mark(self._mark(name))
                    await channel.write(piece)
                # Much may still lie in the socket's buffer; the receiver says Wait for as long as it is arriving.
                while isinstance(await channel.receive(Wait | Done), Wait):
                    pass
                if blocks.nbytes >= _TIMED_FROM_BYTES:
                    self._link_bytes_per_s[destination] = blocks.nbytes / (time.monotonic() - started)
        except BaseException:
            channel.close()
            raise
        self._open[destination] = channel
        if isinstance(answer, Decline):
            raise TransferError(answer.reason)
        return blocks.nbytes

    async def _offer(self, destination: Destination, offer: TransferOffer) -> tuple[TransferChannel, Answer]:
        kept = self._open.pop(destination, None)
        channel = kept or await self._connect(destination)
        try:
            channel.mark(offer.mark)
            await channel.send(offer)
            return channel, await channel.receive(Answer)
        except BaseException as error:
            channel.close()
            if kept and isinstance(error, ConnectionError):  # the receiver has restarted since the last transfer
                return await self._offer(destination, offer)
            raise

    async def _connect(self, destination: Destination) -> TransferChannel:
        found = await asyncio.get_running_loop().getaddrinfo(*destination.address, type=socket.SOCK_STREAM)
        family, *_, address = found[0]
        channel = TransferChannel(socket.socket(family), self._limits.stall_s)
        try:
            channel.mark(self._mark(destination.traffic_class))
            await channel.connect(address)
            await channel.handshake(self._secret, as_sender=True)
        except BaseException:
            channel.close()
            raise
        return channel

    def _count(self, traffic_class: str, change: int) -> None:
        was_full = self._pending[traffic_class] > self._limits.class_bytes
        self._pending[traffic_class] += change
        if was_full != (self._pending[traffic_class] > self._limits.class_bytes):
            self._hold(traffic_class, not was_full)
