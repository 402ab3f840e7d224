"""When a request reached the machine. That is earlier than its handler starts, if the gateway was paused or behind."""

import asyncio
import contextlib
import socket
import struct
import sys
import time
from collections import deque

from aiohttp import web

from engine.gateway import limits
from engine.reports import Pause

_BEAT_S = 0.1
_CATCHING_UP_S = 0.5  # after a pause, for the handshakes of the connections that waited it out
_KERNEL_TICK_S = 0.01  # the coarsest that Linux counts in
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # milliseconds ago, in Linux's tcp_info


class ArrivalClock:
    def __init__(self) -> None:
        self.pauses: deque[Pause] = deque(maxlen=limits.PAUSES_KEPT)
        self._ran_at: float | None = None

    async def watch(self) -> None:
        while True:
            self._ran_at = self.now()
            await asyncio.sleep(_BEAT_S)

    def now(self) -> float:
        """Whoever runs first after a pause notes it."""
        now = time.monotonic()
        if self._ran_at is not None and now - self._ran_at >= limits.PAUSE_S:
            self.pauses.append(Pause(self._ran_at, now))
            self._ran_at = now
        return now

    def is_catching_up(self) -> bool:
        """Then whatever it learns of a connection may have happened during a pause."""
        now = self.now()
        return bool(self.pauses) and now - self.pauses[-1].end < _CATCHING_UP_S

    def of(self, request: web.BaseRequest) -> float:
        """Where the kernel cannot tell, a request that comes just after a pause is taken to have waited it out."""
        now, waited_s = self.now(), _waited_s(request)
        if (waited_s is None or request.secure) and self.is_catching_up():
            return self.pauses[-1].start
        return now - waited_s if waited_s and waited_s > _KERNEL_TICK_S else now


def _waited_s(request: web.BaseRequest) -> float | None:
    """Since its last byte came. Over TLS, that leaves out a wait for the handshake."""
    if sys.platform == "linux" and (connection := request.get_extra_info("socket")):
        with contextlib.suppress(OSError, struct.error):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
            return float(_LAST_DATA_RECEIVED.unpack(info)[0]) / 1000
    return None
