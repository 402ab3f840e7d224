"""Changes the gateway's models and workers while it serves.

A change is first staged: tokenizers are loaded and workers connected, but no request reaches them. The switch then
sends new requests to the new models. A model that was replaced finishes its open requests on its own workers.
"""

import asyncio
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from engine.checkpoint import fetch
from engine.checkpoint.files import is_encoder
from engine.gateway.errors import unavailable
from engine.gateway.inputs.encoder import EncoderInputs
from engine.gateway.inputs.processor import InputProcessor
from engine.gateway.model import ModelSetup, ServedModel
from engine.gateway.service import DRAIN_POLL_S, Gateway
from engine.gateway.upstreams.embedded.connection import EmbeddedWorker
from engine.gateway.upstreams.external.server import Address
from engine.messages import RETIRE_S

_Processor = InputProcessor | EncoderInputs


class ModelOption(msgspec.Struct, forbid_unknown_fields=True):
    """One model, as the control plane states it in JSON."""

    name: str
    source: str = ""  # of the tokenizer, if it has embedded workers
    aliases: list[str] = []
    workers: list[str] = []  # their sockets for requests
    external: list[Address] = []

    def load_processor(self) -> _Processor | None:
        """Raises ModelError or ValueError."""
        if not self.workers:
            return None
        path = fetch(self.source)
        return EncoderInputs(path) if is_encoder(path) else InputProcessor.load(path)

    def setup(self, processor: _Processor | None, connected: Mapping[Path, EmbeddedWorker]) -> ModelSetup:
        workers = [connected.get(path) or EmbeddedWorker(path) for path in map(Path, self.workers)]
        addresses = [(each, os.environ.get(each.api_key_env or "", "").strip()) for each in self.external]
        return ModelSetup(self.name, processor, workers, addresses, self.aliases)


read_option = msgspec.json.Decoder(ModelOption).decode


class _ModelVersion(NamedTuple):
    option: ModelOption
    model: ServedModel


class ModelChanges:
    """`options` are those of the gateway's present models. Each call may be repeated."""

    def __init__(self, gateway: Gateway, options: Sequence[ModelOption]) -> None:
        self._gateway, self._fleet = gateway, gateway.models.fleet
        self._serving = self._staged = [_ModelVersion(*pair) for pair in zip(options, gateway.models, strict=True)]
        self._retiring: set[asyncio.Task[None]] = set()
        self._lock = asyncio.Lock()

    def methods(self) -> dict[str, Callable[..., object]]:
        return {"stage": self.stage, "switch": self.switch, "retiring": lambda: len(self._retiring)}

    async def stage(self, models: list[str]) -> list[str]:
        """In place of what was staged before. Returns the sockets of the embedded workers that are connected."""
        async with self._lock:
            await self._stage(list(map(read_option, models)))
        return [str(path) for path, worker in self._fleet.embedded.items() if worker.info]

    async def switch(self, models: list[str]) -> None:
        async with self._lock:
            await self._stage(list(map(read_option, models)))
            before, self._serving = self._serving, self._staged
            self._gateway.models.set([version.model for version in self._serving])
            for model in (version.model for version in before if version not in self._serving):
                task = asyncio.create_task(self._retire(model))
                self._retiring.add(task)
                task.add_done_callback(self._retiring.discard)

    async def _stage(self, options: list[ModelOption]) -> None:
        if options == [version.option for version in self._staged]:
            return
        discarded, self._staged = self._staged, []
        for version in discarded:
            if version not in self._serving:
                await self._fleet.remove(version.model)
        for option in options:
            former = next((version for version in self._serving if version.option.name == option.name), None)
            if former and former.option == option:
                self._staged.append(former)
            else:
                self._staged.append(_ModelVersion(option, model := await self._successor(former, option)))
                await self._fleet.add(model)

    async def _successor(self, former: _ModelVersion | None, option: ModelOption) -> ServedModel:
        processor = former.model.processor if former and former.option.source == option.source else None
        processor = processor or await asyncio.to_thread(option.load_processor)
        model = ServedModel(option.setup(processor, self._fleet.embedded), self._gateway.config.knobs)
        if former:
            model.succeed(former.model)
        return model

    async def _retire(self, model: ServedModel) -> None:
        deadline = time.monotonic() + RETIRE_S
        while not model.is_idle and time.monotonic() < deadline:
            await asyncio.sleep(DRAIN_POLL_S)
        model.fail_embedded(unavailable("the request outlasted a change of the cluster; send it again", "worker_lost"))
        if model in self._fleet.models:  # or the gateway is ending
            await self._fleet.remove(model)
