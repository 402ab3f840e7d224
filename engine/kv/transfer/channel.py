"""A TCP connection on which every message is authenticated, so damage, replay and strangers are all detected.

It is not encrypted. The MAC is HMAC-SHA256 under a key for this connection and direction, over a counter and the bytes.
"""

import asyncio
import hmac
import secrets
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from engine.kv.transfer.protocol import TransferError

MAX_MESSAGE_BYTES = 4 * 2**20  # the keys of two million tokens
_PIECE_BYTES = 256 * 2**10
_NONCE_BYTES = 16
_MAC_BYTES = 32
# A peer that gave up while the link was down never says so, and by default its connection would stay for two hours.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_LENGTH = struct.Struct("!I")


def pieces(blocks: NDArray[np.uint8]) -> Iterator[memoryview]:
    """Both ends cut blocks alike, so pieces need no header. Each is small enough not to hold up the event loop."""
    flat = blocks.reshape(-1).data
    return (flat[start : start + _PIECE_BYTES] for start in range(0, len(flat), _PIECE_BYTES))


class _Direction:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._count = 0

    def mac(self, data: bytes | memoryview) -> bytes:
        self._count += 1
        mac = hmac.new(self._key, self._count.to_bytes(8), "sha256")
        mac.update(data)
        return mac.digest()


class TransferChannel:
    """Every wait but `idle` raises TimeoutError after `stall_s`."""

    def __init__(self, connection: socket.socket, stall_s: float) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._socket = connection
        self._stall_s = stall_s
        self._loop = asyncio.get_running_loop()
        self._mark = 0

    async def connect(self, address: Any) -> None:
        async with asyncio.timeout(self._stall_s):
            await self._loop.sock_connect(self._socket, address)

    async def handshake(self, secret: bytes, as_sender: bool) -> None:
        """Agree on keys, and prove that both ends know the secret."""
        ours, theirs = secrets.token_bytes(_NONCE_BYTES), bytearray(_NONCE_BYTES)
        async with asyncio.timeout(self._stall_s):
            await self._loop.sock_sendall(self._socket, ours)
            await self._fill(memoryview(theirs))
        nonces = ours + theirs if as_sender else bytes(theirs) + ours
        forth, back = (_Direction(hmac.digest(secret, name + nonces, "sha256")) for name in (b"forth", b"back"))
        self._out, self._in = (forth, back) if as_sender else (back, forth)
        await self.write(b"")
        try:
            await self.read_into(memoryview(bytearray()))
        except TransferError:
            raise TransferError("the two workers do not have the same SETPOINT_KV_SECRET") from None

    def mark(self, dscp: int) -> None:
        if dscp != self._mark:
            self._mark = dscp
            if self._socket.family == socket.AF_INET6:
                self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, dscp << 2)
            else:
                self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)

    async def send(self, message: object) -> None:
        body = msgspec.msgpack.encode(message)
        length = _LENGTH.pack(len(body))
        async with asyncio.timeout(self._stall_s):
            await self._loop.sock_sendall(self._socket, length + self._out.mac(length) + body + self._out.mac(body))

    async def receive(self, expected: Any) -> Any:
        header = bytearray(_LENGTH.size)
        await self.read_into(memoryview(header))
        if (length := _LENGTH.unpack(header)[0]) > MAX_MESSAGE_BYTES:
            raise TransferError(f"a message of {length} bytes is over the limit of {MAX_MESSAGE_BYTES}")
        body = bytearray(length)
        await self.read_into(memoryview(body))
        try:
            return msgspec.msgpack.decode(body, type=expected)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise TransferError(f"a message is not valid: {error}") from error

    async def write(self, piece: bytes | memoryview) -> None:
        async with asyncio.timeout(self._stall_s):
            await self._loop.sock_sendall(self._socket, b"".join([piece, self._out.mac(piece)]))
        await asyncio.sleep(0)  # a fast link never makes this wait, and other classes need their turn

    async def read_into(self, piece: memoryview) -> None:
        mac = bytearray(_MAC_BYTES)
        async with asyncio.timeout(self._stall_s):
            await self._fill(piece)
            await self._fill(memoryview(mac))
        if not hmac.compare_digest(mac, self._in.mac(piece)):
            raise TransferError("a message was damaged on its way")
        await asyncio.sleep(0)

    async def idle(self) -> bool:
        """Wait for as long as it takes. True if a message has begun, False if the other end has closed."""
        readable = asyncio.Event()
        self._loop.add_reader(self._socket, readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(self._socket)
        return bool(self._socket.recv(1, socket.MSG_PEEK))

    @property
    def has_ended(self) -> bool:
        try:
            return not self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def close(self) -> None:
        """Closes with a TCP reset, so that the unsent bytes of an abandoned transfer stop using the link."""
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            with suppress(OSError):
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._socket.close()

    async def _fill(self, view: memoryview) -> None:
        while view:
            if not (count := await self._loop.sock_recv_into(self._socket, view)):
                raise ConnectionError("the connection closed")
            view = view[count:]
