"""From a worker's arguments to an engine that is ready to serve."""

import json
from argparse import Namespace
from typing import NamedTuple

from engine.checkpoint import fetch
from engine.core import Engine
from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.model.model import Model
from engine.model.profile import profiles
from engine.reports import FormatProfile, WorkerInfo
from engine.sampling.schema import Schemas
from engine.worker.control import read_knobs


class Loaded(NamedTuple):
    engine: Engine
    info: WorkerInfo
    schemas: Schemas


def load(arguments: Namespace, kv_address: tuple[str, int] | None) -> Loaded:
    pins = _read_pins(arguments.knobs)
    path = fetch(arguments.model)
    pinned = WorkerKnobs.model_validate(pins) if "weights" in pins else None  # so as not to pack larger ones first
    model = Model.load(path, arguments.device, pinned, arguments.threads)
    knobs = WorkerKnobs(**model.formats.model_dump() | pins)
    measured = profiles(model, path, knobs, arguments.quality_text, pins)
    model.set_formats(knobs)
    model.set_cache(_blocks(model, measured, arguments.device_tier_bytes))
    engine = Engine(model, knobs)
    info = WorkerInfo(
        model=arguments.model,
        role=arguments.role,
        device=str(model.device),
        backend=model.backend_name,
        context_tokens=engine.context_tokens,
        device_blocks=engine.scheduler.cache.capacity,
        kv_address=kv_address,
        profiles=measured,
        notes=model.notes,
    )
    return Loaded(engine, info, Schemas(path, model.architecture.vocab))


def _read_pins(text: str) -> dict[str, object]:
    try:
        pins = json.loads(text)
    except ValueError as error:
        raise ValueError(f"--knobs is not JSON: {error}") from None
    return read_knobs(pins).model_dump(exclude_unset=True)


def _blocks(model: Model, measured: list[FormatProfile], tier_bytes: int | None) -> int:
    """With the scratch block. The tier must hold its size in whichever format is chosen later."""
    if tier_bytes is None:
        return model.default_blocks()
    block_bytes = BLOCK_TOKENS * max(profile.kv_bytes_per_token for profile in measured)
    if tier_bytes < block_bytes:
        raise ValueError(f"a device tier of {tier_bytes} bytes holds no block of KV; one takes {block_bytes}")
    return 1 + tier_bytes // block_bytes
