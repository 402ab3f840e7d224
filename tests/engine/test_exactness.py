"""Greedy fp32 tokens of the real model equal transformers', however the engine came by the KV."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from engine.checkpoint import fetch, load_tokenizer
from tests.support.workers import Results, WorkerProcess, load_model, new_engine, run, submit

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "The lighthouse keeper climbed the stairs every evening, lit the great lamp, and wrote the weather in his book. "
    "One night in November he looked out to sea through the driving rain and",
    "def add(a, b):\n    return a + b\n\ndef sub(a, b):\n    return a - b\n\ndef mul(a, b):\n    return a * b\n\ndef",
    "The capital of France is",
]
NEW = 12


@pytest.fixture(scope="module")
def cases():
    """Each prompt with what must follow it."""
    path = fetch(MODEL)
    reference = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    prompts = [load_tokenizer(path).encode(text).ids for text in TEXTS]
    settings = {"max_new_tokens": NEW, "do_sample": False, "eos_token_id": None}
    return [(ids, reference.generate(torch.tensor([ids]), **settings)[0, len(ids) :].tolist()) for ids in prompts]


@pytest.fixture(scope="module")
def model():
    return load_model(fetch(MODEL))


def check(engine, cases):
    results = run(engine, *(submit(str(number), ids, NEW) for number, (ids, _) in enumerate(cases)))
    assert [results[str(number)].tokens for number in range(len(cases))] == [expected for _, expected in cases]
    return results["0"].cached_tokens


def test_cold_cached_and_restored_from_the_host_tier(model, cases):
    engine = new_engine(model, blocks=5, host_tier_bytes=2**26)
    assert [check(engine, cases[:1]) for _ in range(2)] == [0, 32]
    run(engine, submit("evicts", [1] * 63, 1))
    assert engine.scheduler.cache.host_blocks == 2
    assert check(engine, cases[:1]) == 32


def test_batched(model, cases):
    engine = new_engine(model)
    check(engine, cases)
    assert {step.sequences for step in engine.report().steps} == {3}


def test_chunked(model, cases):
    engine = new_engine(model, classes={"default": {"chunk": 7}})
    check(engine, cases)
    assert engine.report().steps[0].tokens == 7


def test_after_preemption(model, cases):
    engine = new_engine(model, max_running=1, classes={"urgent": {"priority": 80}})
    engine.add(submit("low", cases[0][0], NEW))
    results = Results()
    for _ in range(5):
        results.take(engine.step())
    run(engine, submit("high", cases[2][0], NEW, traffic_class="urgent"), results=results)
    assert engine.report().preemptions == 1
    assert (results["low"].tokens, results["high"].tokens) == (cases[0][1], cases[2][1])


def test_with_speculation(model, cases):
    engine = new_engine(model, speculation=4)
    check(engine, cases)
    report = engine.report()
    assert 0 < report.accepted_tokens < report.drafted_tokens


def test_across_two_worker_processes(cases):
    with (
        WorkerProcess(MODEL, "--role", "decode", "--kv-listen", "127.0.0.1:0") as decode,
        WorkerProcess(MODEL, "--role", "prefill") as prefill,
    ):
        decoder, prefiller = decode.connect(), prefill.connect()
        for number, (ids, _) in enumerate(cases):
            decoder.send(submit(str(number), ids, NEW, awaits_kv=True))
            prefiller.send(submit(str(number), ids, NEW, send_to=decoder.info.kv_address))
        for number, (_, expected) in enumerate(cases):
            assert (prefiller.finish(str(number)).finish, decoder.finish(str(number)).tokens) == ("sent", expected)
        assert sum(step.tokens for step in decode.report().steps) == len(cases) * NEW
        decoder.close(), prefiller.close()
