"""The gateway's connections to workers. One connection serves every version of a model that has that worker."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from engine.gateway.model import ServedModel
from engine.gateway.upstreams.embedded.connection import EmbeddedWorker
from engine.gateway.upstreams.external.control import ControlHandler
from engine.gateway.upstreams.external.server import Address
from engine.gateway.upstreams.external.worker import ExternalWorker
from engine.gateway.upstreams.pool import Pool
from engine.ipc import wire


class Fleet:
    def __init__(self) -> None:
        self.models: list[ServedModel] = []  # oldest first: draining, serving or staged
        self._connections: dict[EmbeddedWorker | ExternalWorker, AsyncExitStack] = {}

    @property
    def embedded(self) -> dict[Path, EmbeddedWorker]:
        return {each.path: each for each in self._connections if isinstance(each, EmbeddedWorker)}

    async def add(self, model: ServedModel) -> None:
        """Connects those of its workers that no other model has."""
        self.models.append(model)
        for worker in model.embedded.workers:
            if worker not in self._connections:
                self._connections[worker] = stack = AsyncExitStack()
                stack.callback(asyncio.create_task(worker.keep_connected()).cancel)
        for address, key in model.pool.addresses:
            external = (each for each in self._connections if isinstance(each, ExternalWorker))
            if known := next((each for each in external if each.server.address == address), None):
                model.pool.workers.append(known)
            else:
                await self._connect(model, address, key)

    async def remove(self, model: ServedModel) -> None:
        """Disconnects those of its workers that no other model has."""
        self.models.remove(model)
        used = {*(w for each in self.models for w in each.embedded.workers)}
        reached = {*(w for each in self.models for w in each.pool.workers)}
        for stack in [self._connections.pop(each) for each in self._connections.keys() - used - reached]:
            await stack.aclose()

    async def _connect(self, model: ServedModel, address: Address, key: str | None) -> None:
        worker, control = ExternalWorker(address, key, model.name), Path(address.control)
        model.pool.workers.append(worker)
        self._connections[worker] = stack = AsyncExitStack()
        stack.push_async_callback(worker.server.close)

        def pool() -> Pool:
            return next((each.pool for each in reversed(self.models) if worker in each.pool.workers), model.pool)

        handler = ControlHandler(worker, lambda: pool().has_keys, lambda: pool().catalog())
        calls = await wire.serve(control, handler.methods())
        stack.callback(control.unlink, missing_ok=True)
        stack.callback(calls.close)
        stack.callback(asyncio.create_task(worker.monitor.run()).cancel)
