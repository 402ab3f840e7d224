import gc
import weakref

import pytest
import torch

from engine.backends import choice
from engine.backends.reference import ReferenceBackend
from engine.checkpoint import ModelError
from engine.checkpoint.architecture import read_architecture
from engine.knobs import Formats
from engine.model.model import Model, open_tensors
from engine.span import Span


@pytest.fixture
def folder(random_model, tmp_path):
    random_model("llama").save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def model(folder):
    architecture = read_architecture(folder)
    model = Model(architecture, open_tensors(folder, architecture), ReferenceBackend())
    model.set_cache(5)
    return model


def error(got, want):
    return float((got - want).norm() / want.norm())


def test_narrower_weights_take_less_memory_and_stray_further(model):
    span = Span(list(range(20)), 0, [1, 2], 20)
    exact, sizes, errors = model.step([span]), [model.weight_bytes], [0]
    for weights in ("bf16", "int8", "int4"):
        model.set_formats(Formats(weights=weights))
        sizes.append(model.weight_bytes)
        errors.append(error(model.step([span]), exact))
    assert sizes[:3] == [4 * model.architecture.parameters, sizes[0] / 2, sizes[0] * 9 / 32]
    assert sizes[3] < sizes[2]
    assert errors[0] < errors[1] < errors[2] < errors[3] < 0.4
    model.set_formats(Formats())
    assert torch.equal(model.step([span]), exact)


def test_a_switch_frees_the_old_weights_without_the_garbage_collector(model, monkeypatch):
    packed, pack = [], model.backend.pack

    def watched(*arguments, **keywords):
        weight = pack(*arguments, **keywords)
        packed.append(weakref.ref(weight.data))
        return weight

    monkeypatch.setattr(model.backend, "pack", watched)
    model.set_formats(Formats(weights="bf16"))
    old = packed[:]
    gc.disable()
    try:
        assert all(reference() is not None for reference in old)
        model.set_formats(Formats(weights="int8"))
        assert all(reference() is None for reference in old)
    finally:
        gc.enable()


def test_prefill_and_decode_each_run_in_their_own_format(model):
    prompt, draft = Span([1, 2, 3], 0, [1], 1), Span([1, 2, 3], 0, [1], 3)
    exact_prompt, exact_draft = model.step([prompt]), model.step([draft])
    model.set_formats(Formats(prefill_weights="int4"))
    assert error(model.step([prompt]), exact_prompt) > 0.01
    assert torch.equal(model.step([draft]), exact_draft)
    model.set_formats(Formats(activations="int8"))
    assert torch.equal(model.step([prompt]), exact_prompt)
    assert 0 < error(model.step([draft]), exact_draft) < 0.05


def test_kv_survives_a_change_of_format_and_a_trip_to_the_host(model):
    assert model.step([Span(list(range(20)), 0, [1, 2], 0)]).shape == (0, 320)
    exact, full_bytes = model.step([Span([7], 20, [1, 2], 1)]), model.block_bytes
    for kv_format, source, target in (("int8", [1, 2], [4, 3]), ("full", [4, 3], [2, 1])):
        model.set_formats(Formats(kv_format=kv_format))
        assert (model.block_bytes < full_bytes / 3) == (kv_format == "int8")
        model.write_blocks(target, model.read_blocks(source))
        assert 0 < error(model.step([Span([7], 20, target, 1)]), exact) < 0.03


def test_a_switch_that_fails_changes_nothing(model, folder):
    span = Span([1, 2, 3], 0, [1], 1)
    before = model.step([span])
    with pytest.raises(ModelError, match="fp8"):
        model.set_formats(Formats(weights="fp8"))
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="can't read"):
        model.set_formats(Formats(weights="int8", kv_format="int8"))
    assert model.formats == Formats()
    assert torch.equal(model.step([span]), before)


def test_a_switch_with_no_memory_for_the_new_cache_keeps_the_old_weights_too(model, monkeypatch):
    def no_memory(*_):
        raise MemoryError

    span = Span([1, 2, 3], 0, [1], 1)
    before = model.step([span])
    monkeypatch.setattr("engine.backends.paged._zeros", no_memory)
    with pytest.raises(MemoryError):
        model.set_formats(Formats(weights="int4", kv_format="int8"))
    assert model.formats == Formats()
    assert torch.equal(model.step([span]), before)


@pytest.mark.parametrize(
    ("span", "cause"),
    [
        (Span([], 0, [1], 0), "can't give"),
        (Span([1], 0, [1], 2), "can't give"),
        (Span([1], 16, [1], 1), "overrun"),
        (Span([1], 256, [1] * 17, 1), "overrun"),
        (Span([320], 0, [1], 1), "vocabulary"),
        (Span([1], 0, [5], 1), "outside the cache"),
    ],
)
def test_a_span_that_would_send_a_kernel_astray_is_refused(model, span, cause):
    with pytest.raises(ValueError, match=cause):
        model.step([span])


def test_without_c_kernels_the_model_runs_on_torch_and_says_so(folder, monkeypatch):
    def no_compiler(threads):
        raise ModelError("no C compiler")

    monkeypatch.setattr(choice, "CpuBackend", no_compiler)
    model = Model.load(folder, "cpu")
    assert model.backend_name == "reference"
    assert "no C compiler" in model.notes[0]


@pytest.mark.parametrize(("device", "cause"), [("tpu", "unknown device 'tpu'"), ("cuda:99", "no device cuda:99")])
def test_a_device_that_is_not_there_is_refused(folder, device, cause):
    with pytest.raises(ModelError, match=cause):
        Model.load(folder, device)
