"""Every supported family against transformers, from files that transformers wrote."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from engine.backends.reference import ReferenceBackend
from engine.checkpoint import ModelError, load_tokenizer
from engine.checkpoint.architecture import from_config, read_architecture
from engine.model.model import Model
from engine.model.tensors import open_tensors
from engine.span import Span

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 20}
CASES = {
    "llama": ("llama", {"attention_bias": True}),
    "llama 3": ("llama", {"rope_scaling": {"rope_type": "llama3", **LLAMA3}, "tie_word_embeddings": True}),
    "linear rope": ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 32, "rope_scaling": {"rope_type": "yarn", **YARN}}),
    "gemma 3": (
        "gemma3_text",
        GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_logits_equal_transformers(case, random_model, logit_error, tmp_path):
    family, settings = CASES[case]
    theirs = random_model(family, **settings)
    theirs.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    architecture = read_architecture(tmp_path)
    assert logit_error(Model(architecture, open_tensors(tmp_path, architecture), ReferenceBackend()), theirs) < 1e-4
    assert logit_error(Model.load(tmp_path, "cpu"), theirs) < 1e-4


@pytest.mark.parametrize("case", CASES)
def test_a_config_of_transformers_4_means_the_same_as_its_rewrite(case, random_model):
    family, settings = CASES[case]
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "vocab_size": 320}
    old = sizes | {"num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 5e5} | settings
    new = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(old))).to_dict()
    assert from_config(old | {"model_type": family}) == from_config(new)


def test_the_text_half_of_a_multimodal_gemma_is_served(random_model, logit_error, tmp_path):
    theirs = random_model("gemma3_text", **GEMMA)
    theirs.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    save_file({f"language_model.{name}": t.clone() for name, t in tensors.items()}, tmp_path / "renamed")
    (tmp_path / "renamed").replace(tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": theirs.config.to_dict()}))
    assert logit_error(Model.load(tmp_path, "cpu"), theirs) < 1e-4


def test_smollm_writes_the_greedy_text_of_transformers(smollm):
    ids = load_tokenizer(smollm).encode("The three largest cities of Italy are").ids
    theirs = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    want = theirs.generate(torch.tensor([ids]), max_new_tokens=12, do_sample=False)[0].tolist()
    model, cached = Model.load(smollm, "cpu"), 0
    model.set_cache(3)
    while len(ids) < len(want):
        logits, cached = model.step([Span(ids[cached:], cached, [2, 1], 1)]), len(ids)
        ids.append(int(logits.argmax()))
    assert ids == want


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "mixtral"}, "'mixtral' is not supported"),
        ({"rope_scaling": {"type": "longrope"}}, "'longrope' is not supported"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantized with awq"),
        ({"hidden_act": "relu"}, "'relu' is not supported"),
        ({"hidden_size": None}, "lacks 'hidden_size'"),
        ({"num_key_value_heads": 3}, "4 heads can't share 3"),
        ({"intermediate_size": 128}, r"gate_proj.weight is \(96, 64\)"),
        ({"num_hidden_layers": 3}, "lacks the tensor layers.2"),
    ],
)
def test_a_model_that_would_run_wrongly_is_refused_with_the_cause(change, cause, random_model, tmp_path):
    theirs = random_model("llama")
    theirs.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(theirs.config.to_dict() | change))
    with pytest.raises(ModelError, match=cause):
        Model.load(tmp_path, "cpu")
