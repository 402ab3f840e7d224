import threading
from functools import partial

import psutil
import pytest
import torch

from engine.backends.cpu.backend import CpuBackend
from engine.backends.cpu.memory import pages
from engine.checkpoint.architecture import from_config
from engine.core import Engine
from engine.knobs import Formats, WorkerKnobs
from engine.model.model import Model
from engine.model.synthetic import RandomTensors
from engine.span import Span
from engine.worker.thread import EngineThread
from tests.support.looped import CONFIG as LOOPED
from tests.support.waiting import eventually

MB = 2**20
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_attention_heads": 8,
    "vocab_size": 16384,
    "tie_word_embeddings": True,
}


@pytest.fixture
def model():
    architecture = from_config(CONFIG)
    return Model(architecture, RandomTensors(architecture), CpuBackend(2))


def resident():
    return psutil.Process().memory_info().rss


def test_memory_falls_with_the_format_and_a_tied_head_is_stored_once(model):
    parameters = 2 * 512 * (4 * 512 + 3 * 2048) + 16384 * 512
    model.step([Span([1], 0, [0], 1)])
    before = resident()
    assert model.weight_bytes == 4 * parameters
    model.set_formats(Formats(weights="int8"))
    assert model.weight_bytes == pytest.approx(parameters * 8.5 / 8, rel=0.01)
    assert before - resident() > 4 * parameters - model.weight_bytes - 12 * MB


def test_the_cache_takes_memory_only_where_it_was_written(model):
    before = resident()
    model.set_cache(512 * MB // model.block_bytes)
    model.step([Span([1] * 20, 0, [1, 2], 1)])
    model.set_formats(Formats(kv_format="int8"))
    assert resident() - before < 32 * MB


def engine_with_a_large_cache(**knobs):
    """A token's KV takes 64 KB."""
    architecture = from_config(CONFIG | {"head_dim": 512, "vocab_size": 64})
    model = Model(architecture, RandomTensors(architecture), CpuBackend(1))
    model.set_cache(512 * MB // model.block_bytes)
    return Engine(model, WorkerKnobs(**knobs))


@pytest.mark.parametrize(("tier_bytes", "grown_mb"), [(None, 64), (24 * MB, 24)])
def test_prefaulting_takes_the_next_1024_tokens_at_most_and_stays_within_the_tier(tier_bytes, grown_mb):
    engine = engine_with_a_large_cache(device_tier_bytes=tier_bytes)
    before = resident()
    while engine.tiers.prefault():
        pass
    assert (resident() - before) / MB == pytest.approx(grown_mb, abs=6)
    allocated = engine.scheduler.cache.allocate(grown_mb)  # a block takes 1 MB
    assert not engine.model.prefault(allocated)


def test_a_worker_prefaults_while_it_is_idle():
    engine = engine_with_a_large_cache()
    before, thread = resident(), EngineThread(engine)
    threading.Thread(target=thread.run, args=[lambda *_: None], daemon=True).start()
    try:
        eventually(lambda: resident() - before > 58 * MB)
    finally:
        thread.post(partial(setattr, engine, "failed_steps", 10**6))  # it ends once it takes its model for broken


def test_a_looped_models_block_is_prefaulted_for_every_loop():
    architecture = from_config(LOOPED)
    model = Model(architecture, RandomTensors(architecture), CpuBackend(1))
    model.set_cache(4)
    assert len(list(iter(lambda: model.prefault([1]), False))) == LOOPED["total_ut_steps"] > 1


def test_prefaulting_changes_no_kv(model):
    model.set_cache(4)
    model.step([Span([1] * 20, 0, [1, 2], 1)])
    written = model.read_blocks([1, 2])
    assert [model.prefault([1, 2]) for _ in range(3)] == [True, True, False]
    assert torch.equal(model.read_blocks([1, 2]), written)


@pytest.mark.parametrize(("size", "mapped"), [(50_000, 2 * MB), (2 * MB, 2 * MB), (2 * MB + 1, 4 * MB)])
def test_the_last_huge_page_is_mapped_whole(size, mapped):
    memory = pages(size)
    assert (len(memory), memory.data_ptr() % (2 * MB)) == (size, 0)
    assert memory.untyped_storage().nbytes() > mapped + 2 * MB  # wherever the mapping begins
