"""A bulk copy: TCP flows that send as fast as the network lets them, for a bounded time."""

import socket
import struct
import threading
import time
from contextlib import AbstractContextManager, suppress

from setpoint.lab.end import End

MAX_FLOWS = 64
_CHUNK = bytes(2**20)
_TOTAL_RETRANS, _BYTES_RECEIVED = struct.Struct("=100xI"), struct.Struct("=128xQ")  # within tcp_info


def connect(source: End, target: End, port: int, count: int) -> list[tuple[socket.socket, socket.socket]]:
    """The sending and the receiving socket of `count` new connections."""
    pairs = []
    with target.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((target.address, port))
        listener.listen(count)
        for _ in range(count):
            sending = source.socket()
            sending.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sending.connect((target.address, port))
            pairs.append((sending, listener.accept()[0]))
    return pairs


def retransmits(sending: socket.socket) -> int:
    return _tcp_info(sending, _TOTAL_RETRANS)


def _tcp_info(connection: socket.socket, field: struct.Struct) -> int:
    value: int = field.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, field.size))[0]
    return value


class Bulk(AbstractContextManager["Bulk"]):
    """It starts sending at once. Its threads spend their time in the kernel, outside the GIL."""

    def __init__(self, source: End, target: End, port: int, flows: int, limit_s: float) -> None:
        if not 1 <= flows <= MAX_FLOWS:
            raise ValueError(f"a bulk copy has 1 to {MAX_FLOWS} flows, not {flows}")
        self.broken = 0  # connections that failed before `stop`
        self._pairs = connect(source, target, port, flows)
        self._deadline = time.monotonic() + limit_s
        self._final: tuple[int, int] | None = None
        self._threads = [
            threading.Thread(target=work, args=(end,), daemon=True)
            for pair in self._pairs
            for work, end in zip((self._send, self._discard), pair, strict=True)
        ]
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def delivered_bytes(self) -> int:
        return self._final[0] if self._final else sum(_tcp_info(end, _BYTES_RECEIVED) for _, end in self._pairs)

    @property
    def retransmits(self) -> int:
        return self._final[1] if self._final else sum(retransmits(end) for end, _ in self._pairs)

    def stop(self) -> None:
        """Resets the connections, which discards what is still buffered."""
        if self._final:
            return
        self._final = self.delivered_bytes, self.retransmits
        ends = [end for pair in self._pairs for end in pair]
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with suppress(OSError):  # it may be broken already
                end.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        for end in ends:
            end.close()

    def _send(self, connection: socket.socket) -> None:
        try:
            while time.monotonic() < self._deadline:
                connection.sendall(_CHUNK)
        except OSError:
            self.broken += self._final is None

    def _discard(self, connection: socket.socket) -> None:
        unused = bytearray(len(_CHUNK))  # with MSG_TRUNC the kernel copies nothing
        with suppress(OSError):  # the sender counts a broken connection
            while not self._final and connection.recv_into(unused, 0, socket.MSG_TRUNC | socket.MSG_WAITALL):
                pass
