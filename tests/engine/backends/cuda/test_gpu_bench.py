"""The benchmark's loads hold on any device, so they are tried here on the CPU."""

import pytest

from engine.backends.choice import choose_backend
from engine.checkpoint.architecture import from_config
from engine.knobs import Formats
from engine.model.model import Model
from engine.model.synthetic import RandomTensors
from setpoint.bench import gpu
from setpoint.bench.support.gpu_loads import DECODE_STEPS, Loads
from setpoint.terminal.output import Failure


def test_the_timed_steps_are_what_their_label_says(monkeypatch):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape = from_config(sizes | {"model_type": "llama", "vocab_size": 64})
    model = Model(shape, RandomTensors(shape), choose_backend("cpu", 1)[0])
    steps, step = [], model.step
    monkeypatch.setattr(model, "step", lambda spans: steps.append(spans) or step(spans))
    loads = Loads(model, 300, Formats())

    loads.decode_step_s(clients=4, context=600)
    for spans in steps[-DECODE_STEPS:]:
        assert [(len(span.tokens), span.cached >= 600) for span in spans] == [(1, True)] * 4
    loads.prefill_s(500)
    assert [(len(span.tokens), span.cached) for span in steps[-1]] == [(500, 0)]


def test_the_shape_is_that_of_qwen3_4b():
    assert from_config(gpu.QWEN3_4B).parameters == pytest.approx(4.02e9, rel=0.002)


def test_without_the_gpu_it_says_so():
    with pytest.raises(Failure, match="no device cuda:99"):
        gpu.main("cuda:99")
