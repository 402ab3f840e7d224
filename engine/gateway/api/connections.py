"""Bounds the inference port's connections, which cost a descriptor each before any request has named its class."""

import asyncio
from typing import Any

from aiohttp import web


class BoundedServer(web.Server):
    """Serves what `inner` would. Room is made by closing the connection that has gone longest without a request."""

    def __init__(self, inner: web.Server, most: int, **options: Any) -> None:
        super().__init__(self._handle, request_factory=inner.request_factory, **options)
        self._inner, self._most = inner, most
        self._idle: dict[web.RequestHandler, None] = {}  # oldest first
        self._transports: dict[web.RequestHandler, asyncio.Transport] = {}

    @property
    def is_idle(self) -> bool:
        return len(self._idle) == len(self._transports)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._transports[handler], self._idle[handler] = transport, None
        if len(self._transports) > self._most:
            del self._idle[oldest := next(iter(self._idle))]
            self._transports.pop(oldest).abort()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._idle.pop(handler, None)
        self._transports.pop(handler, None)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._idle.pop(request.protocol, None)
        try:
            return await self._inner.request_handler(request)
        finally:
            if request.protocol in self._transports:
                self._idle[request.protocol] = None
