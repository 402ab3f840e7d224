"""Timed transfers over one lasting connection, as a prefill worker sends KV."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from setpoint.lab.bulk import connect
from setpoint.lab.network import Lab

_PAUSE_S = 0.1


class TimedTransfers(AbstractContextManager["TimedTransfers"]):
    def __init__(self, lab: Lab, port: int, size_bytes: int) -> None:
        ((self._sending, self._receiving),) = connect(lab.sender, lab.receiver, port, 1)
        self._payload = bytearray(size_bytes)
        self._thread = ThreadPoolExecutor(1)

    def __exit__(self, *_: object) -> None:
        self._sending.shutdown(socket.SHUT_RDWR)  # frees a sender that was interrupted
        self._thread.shutdown()
        self._sending.close()
        self._receiving.close()

    def times_s(self, count: int) -> list[float]:
        """From the first byte's sending to the last one's arrival. A pause before each lets other traffic back in."""
        times = []
        for _ in range(count):
            time.sleep(_PAUSE_S)
            started = time.monotonic()
            sent = self._thread.submit(self._sending.sendall, self._payload)
            left = len(self._payload)
            while left:
                received = self._receiving.recv_into(self._payload, left, socket.MSG_TRUNC | socket.MSG_WAITALL)
                if not received:
                    raise ConnectionError("a transfer's connection closed")
                left -= received
            times.append(time.monotonic() - started)
            sent.result()
        return times
