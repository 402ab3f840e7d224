"""An engine that prepares each step while the last one runs must say exactly what one that waits says."""

import random
from collections import defaultdict

import pytest
import torch

from engine.backends.choice import choose_backend
from engine.checkpoint.architecture import from_config
from engine.core import Engine
from engine.knobs import WorkerKnobs
from engine.messages import Sampling, Submit
from engine.model.model import Model
from engine.model.synthetic import RandomTensors
from engine.scheduler.scheduler import Refused

SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SHAPE = from_config(SIZES | {"model_type": "llama", "vocab_size": 64})


class Ahead(Model):
    """Takes placeholders on the CPU, whose fp32 picks the same tokens however the steps fall."""

    carried = ()

    def carry(self, tokens):
        self.carried = tokens.tolist()

    def step(self, spans):
        return super().step([s._replace(tokens=[self.carried[~t] if t < 0 else t for t in s.tokens]) for s in spans])


def engine_of(ahead, device="cpu", blocks=9, **knobs):
    model = (Ahead if device == "cpu" else Model)(SHAPE, RandomTensors(SHAPE), choose_backend(device, 1)[0])
    model.runs_ahead = ahead
    model.set_cache(blocks)
    return Engine(model, WorkerKnobs(**model.formats.model_dump(), token_budget=32, **knobs))


def requests(seed):
    draw = random.Random(seed)
    for number in range(16):
        sampling = Sampling(
            max_tokens=draw.randint(1, 40),
            stop_tokens=tuple(draw.sample(range(64), draw.choice([0, 6]))),
            temperature=draw.choice([0, 1.0]),
            top_p=0.9,
            seed=number,
            logprobs=draw.choice([None, 1]),
            presence_penalty=1.0 if number == 5 else 0,
        )
        yield Submit(str(number), draw.choices(range(64), k=draw.randint(1, 45)), sampling)


def serve(engine, arrivals, meanwhile=lambda step: None):
    said, steps = defaultdict(list), 0
    while arrivals or engine.has_work:
        if arrivals and steps % 3 == 0:
            engine.add(arrivals.pop())
        meanwhile(steps := steps + 1)
        for output in engine.step():
            said[output.id] += [*output.tokens, *filter(None, [output.finish])]
    assert engine.scheduler.cache.free == engine.scheduler.cache.capacity
    return said


@pytest.mark.parametrize("seed", range(3))
def test_outputs_are_the_same_through_stops_preemptions_and_changes_of_knobs(seed):
    engine = engine_of(True, host_tier_bytes=1 << 20)

    def toggle_speculation(step):
        if step % 20 in (14, 19):
            engine.configure(engine.knobs.model_copy(update={"speculation": 3 * (step % 20 == 14)}))

    assert serve(engine, list(requests(seed)), toggle_speculation) == serve(engine_of(False), list(requests(seed)))
    assert engine.model.carried and engine.scheduler.preemptions


def test_a_token_comes_one_step_late_and_never_after_an_abort():
    engine = engine_of(True)
    for name in "ab":
        engine.add(Submit(name, [1, 2, 3], Sampling(max_tokens=1)))
    assert engine.step() == [] and engine.has_work
    with pytest.raises(Refused, match="already being served"):
        engine.add(Submit("a", [1], Sampling()))
    engine.abort("b")
    assert [(output.id, output.finish) for output in engine.step()] == [("a", "length")]
    assert not engine.has_work


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_says_the_same_either_way():
    """One request at a time, because bf16 rounds differently in other batches."""
    ahead, waiting = (serve(engine_of(ahead, "cuda", max_running=1), list(requests(0))) for ahead in (True, False))
    assert ahead == waiting
