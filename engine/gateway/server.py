"""Runs a gateway on its two sockets."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from aiohttp import web

from engine.gateway import limits
from engine.gateway.api.connections import BoundedServer
from engine.gateway.batches.routes import BatchRoutes
from engine.gateway.batches.runner import BatchRunner
from engine.gateway.batches.store import BatchStore
from engine.gateway.routes import application
from engine.gateway.service import Gateway
from engine.ipc import wire
from engine.ipc.ports import allow_connections

_SHUTDOWN_S = 1  # for the errors of requests that the drain cut short

# What aiohttp logs is clients' malformed HTTP, quoted with its keys and prompts. They get a 400 that says the same.
_SILENT = logging.Logger("silent", logging.CRITICAL)


@contextlib.asynccontextmanager
async def serving(
    gateway: Gateway,
    listener: socket.socket,
    control: Path,
    tls: ssl.SSLContext | None = None,
    batches: BatchStore | None = None,
) -> AsyncIterator[None]:
    """Serve inside the block, and drain on leaving it. Without `batches`, it has no routes for files and jobs."""
    app, jobs = application(gateway), batches and BatchRunner(gateway, batches)
    methods: dict[str, Callable[..., object]] = {
        "knobs": gateway.config.dump,
        "configure": gateway.configure,
        "report": gateway.report,
    }
    if jobs:
        app.add_routes(BatchRoutes(gateway, jobs.store).table())
        methods |= {"jobs": jobs.reports, "cancel_job": jobs.cancel}
    async with contextlib.AsyncExitStack() as stack:
        calls = await wire.serve(control, methods)
        stack.callback(control.unlink, missing_ok=True)
        stack.callback(calls.close)
        stack.callback(gateway.ledger.close)
        chores = gateway.admission.keep_settled, gateway.ledger.keep_tidy, gateway.dialects.store.expire_forever
        for chore in gateway.arrivals.watch, *chores:
            stack.callback(asyncio.create_task(chore()).cancel)
        await stack.enter_async_context(gateway.access_log.writing())
        await stack.enter_async_context(gateway.models.running())
        app_runner = web.AppRunner(app)
        await app_runner.setup()
        stack.push_async_callback(app_runner.cleanup)
        runner = web.ServerRunner(_bounded(gateway, app_runner), shutdown_timeout=_SHUTDOWN_S)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, backlog=limits.OPEN_REQUESTS, ssl_context=tls).start()
        stack.push_async_callback(gateway.drain)
        if jobs:
            await stack.enter_async_context(jobs.running())
        yield


def _bounded(gateway: Gateway, app: web.AppRunner) -> BoundedServer:
    """Only half of the connections may have a request open, so a new one can always take an idle one's place."""
    assert app.server
    most = allow_connections(2 * limits.OPEN_REQUESTS)
    gateway.admission.connections.size = most // 2
    return BoundedServer(
        app.server, most, handler_cancellation=True, access_log=None, logger=_SILENT, keepalive_timeout=limits.IDLE_S
    )
