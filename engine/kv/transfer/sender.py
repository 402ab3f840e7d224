"""The prefill worker's end. Each class has a connection of its own, so none queues behind another in a socket."""

import asyncio
import math
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from typing import NamedTuple

from engine.kv.codec import Codec, pays
from engine.kv.parcel import Parcel
from engine.kv.transfer.channel import Channel, pieces
from engine.kv.transfer.protocol import Answer, Decline, Done, Limits, Offer, TransferError, Wait, Want

_TIMED_FROM_BYTES = 2**18  # a smaller transfer says more of latency than of the link's speed


class Route(NamedTuple):
    address: tuple[str, int]
    traffic_class: str


class Sent(NamedTuple):
    seconds: float
    bytes: int


class Sender:
    """`mark` gives a class's DSCP now. `hold` is told when a class's pending bytes cross their limit, either way."""

    def __init__(
        self, secret: bytes, limits: Limits, mark: Callable[[str], int], hold: Callable[[str, bool], None]
    ) -> None:
        self._secret = secret
        self._limits = limits
        self._mark = mark
        self._hold = hold
        self._turns: defaultdict[Route, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._open: dict[Route, Channel] = {}  # between transfers
        self._stalls: Counter[Route] = Counter()
        self._pending: Counter[str] = Counter()
        self._link_bytes_per_s: dict[Route, float] = {}
        self._codec_bytes_per_s: float | None = None

    async def send(self, route: Route, parcel: Parcel, layout: str, codec: Codec | None = None) -> Sent:
        """With a codec, it packs the blocks if that pays. Raises TransferError. Cancel it to abort."""
        self._count(route.traffic_class, parcel.data.nbytes)
        stalls = self._stalls[route]
        try:
            async with asyncio.timeout(self._limits.transfer_s), self._turns[route]:
                if self._stalls[route] != stalls:  # or, on a dead link, each would wait out its own stall in turn
                    raise TransferError("the transfer ahead of it stalled")
                offered, codec = time.monotonic(), codec if codec and self._pays(route, codec) else None
                try:
                    sent = await self._send(route, parcel, layout, codec)
                except TimeoutError:
                    self._stalls[route] += 1
                    raise
        except OSError as error:
            raise TransferError(str(error) or "it stalled") from error
        finally:
            self._count(route.traffic_class, -parcel.data.nbytes)
        return Sent(time.monotonic() - offered, sent)

    def prune(self, classes: Container[str]) -> None:
        """Close the idle connections of other classes than these, and those whose receiver has gone."""
        for route, channel in list(self._open.items()):
            if not self._pending[route.traffic_class] and (route.traffic_class not in classes or channel.has_ended):
                self._open.pop(route).close()
        for route in self._turns.keys() - self._open.keys():
            if not (self._pending[route.traffic_class] or self._turns[route].locked()):
                for by_route in (self._turns, self._stalls, self._link_bytes_per_s):
                    by_route.pop(route, None)

    def _pays(self, route: Route, codec: Codec) -> bool:
        """By how fast this class's last transfers went. The first is never packed."""
        self._codec_bytes_per_s = self._codec_bytes_per_s or codec.bytes_per_s()
        link = self._link_bytes_per_s.get(route, math.inf)
        return pays(link, codec.block_bytes / codec.packed_bytes, self._codec_bytes_per_s)

    async def _send(self, route: Route, parcel: Parcel, layout: str, codec: Codec | None) -> int:
        name, shape = route.traffic_class, (parcel.positions.stop, parcel.data.shape[1])
        offer = Offer(parcel.id, name, self._mark(name), layout, *shape, parcel.keys, parcel.reused)
        offer.first_block, offer.more, offer.packed = parcel.first_block, parcel.more, bool(codec)
        channel, answer = await self._offer(route, offer)
        try:
            while isinstance(answer, Wait):
                answer = await channel.receive(Answer)
            if isinstance(answer, Want):
                blocks = parcel.data[answer.first_block - parcel.first_block :]
                blocks = await asyncio.to_thread(codec.pack, blocks) if codec else blocks
                started = time.monotonic()
                for piece in pieces(blocks):
                    channel.mark(self._mark(name))
                    await channel.write(piece)
                # Much may still lie in the socket's buffer; the receiver says Wait for as long as it is arriving.
                while isinstance(await channel.receive(Wait | Done), Wait):
                    pass
                if blocks.nbytes >= _TIMED_FROM_BYTES:
                    self._link_bytes_per_s[route] = blocks.nbytes / (time.monotonic() - started)
        except BaseException:
            channel.close()
            raise
        self._open[route] = channel
        if isinstance(answer, Decline):
            raise TransferError(answer.reason)
        return blocks.nbytes

    async def _offer(self, route: Route, offer: Offer) -> tuple[Channel, Answer]:
        kept = self._open.pop(route, None)
        channel = kept or await self._connect(route)
        try:
            channel.mark(offer.mark)
            await channel.send(offer)
            return channel, await channel.receive(Answer)
        except BaseException as error:
            channel.close()
            if kept and isinstance(error, ConnectionError):  # the receiver has restarted since the last transfer
                return await self._offer(route, offer)
            raise

    async def _connect(self, route: Route) -> Channel:
        found = await asyncio.get_running_loop().getaddrinfo(*route.address, type=socket.SOCK_STREAM)
        family, *_, address = found[0]
        channel = Channel(socket.socket(family), self._limits.stall_s)
        try:
            channel.mark(self._mark(route.traffic_class))
            await channel.connect(address)
            await channel.greet(self._secret, as_sender=True)
        except BaseException:
            channel.close()
            raise
        return channel

    def _count(self, traffic_class: str, change: int) -> None:
        was_full = self._pending[traffic_class] > self._limits.class_bytes
        self._pending[traffic_class] += change
        if was_full != (self._pending[traffic_class] > self._limits.class_bytes):
            self._hold(traffic_class, not was_full)
