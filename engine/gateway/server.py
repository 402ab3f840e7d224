"""Runs a gateway on its two sockets."""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

from aiohttp import web

from engine.gateway import limits
from engine.gateway.api.connections import BoundedServer
from engine.gateway.batches.routes import BatchRoutes
from engine.gateway.batches.runner import BatchRunner
from engine.gateway.batches.store import BatchStore
from engine.gateway.model_changes import ModelChanges
from engine.gateway.routes import application
from engine.gateway.service import DRAIN_POLL_S, Gateway
from engine.ipc import handover, wire
from engine.ipc.ports import allow_connections
from engine.messages import DRAIN_S

_SHUTDOWN_S = 1  # for the errors of requests that the drain cut short
_QUIET_S = 0.5  # for the request of a connection that has just been accepted

# What aiohttp logs is clients' malformed HTTP, quoted with its keys and prompts. They get a 400 that says the same.
_SILENT = logging.Logger("silent", logging.CRITICAL)


@contextlib.asynccontextmanager
async def serving(
    gateway: Gateway,
    listener: socket.socket,
    control: Path,
    tls: ssl.SSLContext | None = None,
    batches: BatchStore | None = None,
    changes: ModelChanges | None = None,
) -> AsyncIterator[None]:
    """Serve inside the block, and drain on leaving it. Without `batches`, it has no routes for files and jobs."""
    app, jobs = application(gateway), batches and BatchRunner(gateway, batches)
    app.on_response_prepare.append(partial(_close_if_stepping_aside, gateway))
    methods: dict[str, Callable[..., object]] = {
        "knobs": gateway.config.dump,
        "configure": gateway.configure,
        "report": gateway.report,
    }
    if changes:
        methods |= changes.methods()
    if jobs:
        app.add_routes(BatchRoutes(gateway, jobs.store).table())
        methods |= {"jobs": jobs.reports, "cancel_job": jobs.cancel}
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(listener)
        stack.enter_context(handover.offering(control.with_suffix(handover.SUFFIX), listener))
        await stack.enter_async_context(gateway.models.running())
        calls = await wire.serve(control, methods)
        stack.callback(control.unlink, missing_ok=True)
        stack.callback(calls.close)
        stack.callback(gateway.ledger.close)
        chores = gateway.admission.keep_settled, gateway.ledger.keep_tidy, gateway.dialects.store.expire_forever
        for chore in gateway.arrivals.watch, *chores:
            stack.callback(asyncio.create_task(chore()).cancel)
        await stack.enter_async_context(gateway.access_log.writing())
        app_runner = web.AppRunner(app)
        await app_runner.setup()
        stack.push_async_callback(app_runner.cleanup)
        server = _bounded(gateway, app_runner)
        runner = web.ServerRunner(server, shutdown_timeout=_SHUTDOWN_S)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await stack.enter_async_context(_accepting(gateway, runner, server, listener, tls, control.parent))
        if jobs:
            await stack.enter_async_context(jobs.running())
        yield


@contextlib.asynccontextmanager
async def _accepting(
    gateway: Gateway,
    runner: web.ServerRunner,
    server: BoundedServer,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    folder: Path,
) -> AsyncIterator[None]:
    """Drains on leaving the block. New connections then wait for the next gateway, or get 503 if none follows."""

    async def accept() -> web.SockSite:
        site = web.SockSite(runner, listener.dup(), backlog=limits.OPEN_REQUESTS, ssl_context=tls)
        await site.start()
        return site

    site = await accept()
    try:
        yield
    finally:
        began_at = time.monotonic()
        if handover.is_held(folder):
            gateway.steps_aside = True
            await site.stop()
            if not await _serve_until_quiet(server, began_at + DRAIN_S, folder):
                gateway.steps_aside, gateway.draining = False, True
                await accept()
        await gateway.drain(spent_s=time.monotonic() - began_at)


async def _serve_until_quiet(server: BoundedServer, deadline: float, folder: Path) -> bool:
    """Returns False as soon as the control plane lets go of the port, since no gateway will follow then."""
    busy_at = time.monotonic()
    while (now := time.monotonic()) < min(deadline, busy_at + _QUIET_S):
        if not handover.is_held(folder):
            return False
        if not server.is_idle:
            busy_at = now
        await asyncio.sleep(DRAIN_POLL_S)
    return True


async def _close_if_stepping_aside(gateway: Gateway, _: web.Request, response: web.StreamResponse) -> None:
    """So that the client's next request opens a connection, which the next gateway takes."""
    if gateway.steps_aside:
        response.headers["Connection"] = "close"
        response.force_close()


def _bounded(gateway: Gateway, app: web.AppRunner) -> BoundedServer:
    """Only half of the connections may have a request open, so a new one can always take an idle one's place."""
    assert app.server
    most = allow_connections(2 * limits.OPEN_REQUESTS)
    gateway.admission.connections.size = most // 2
    return BoundedServer(
        app.server, most, handler_cancellation=True, access_log=None, logger=_SILENT, keepalive_timeout=limits.IDLE_S
    )
