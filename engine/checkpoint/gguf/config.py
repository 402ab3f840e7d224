"""A GGUF file's metadata, as the config.json and generation_config.json that transformers would have."""

from pathlib import Path
from typing import Any

from engine.checkpoint.base import ModelError
from engine.checkpoint.gguf.header import read_header
from engine.checkpoint.gguf.values import read_values

# The converter rearranges each family's tensors in its own way. Mistral's files say "llama".
_FAMILIES = {"llama": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "gemma3": "gemma3_text"}
_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
}
_SAMPLING_KEYS = {
    "general.sampling.temp": "temperature",
    "general.sampling.top_p": "top_p",
    "general.sampling.top_k": "top_k",
    "general.sampling.min_p": "min_p",
    "general.sampling.penalty_repeat": "repetition_penalty",
}
_GEMMA_27B_LAYERS = 62


def read_generation_config(path: Path) -> dict[str, Any]:
    metadata = read_header(path).metadata
    return {name: metadata[key] for key, name in _SAMPLING_KEYS.items() if key in metadata}


def read_config(path: Path) -> dict[str, Any]:
    metadata, tensors = read_header(path)
    family = metadata["general.architecture"]
    stated = {key.removeprefix(f"{family}."): value for key, value in metadata.items()}
    config = {name: stated[key] for key, name in _KEYS.items() if key in stated}
    if stated.get("expert_count"):
        family += " with experts"
    if family not in _FAMILIES:
        known = ", ".join(_FAMILIES)
        raise ModelError(f"the architecture {family!r} is not supported in a GGUF file; use {known}, or safetensors")
    config["model_type"] = _FAMILIES[family]
    config["vocab_size"] = tensors["token_embd.weight"].shape[0]
    config["tie_word_embeddings"] = "output.weight" not in tensors
    if "rope_freqs.weight" in tensors:
        config["rope_scaling"] = {"divisors": read_values(path, tensors["rope_freqs.weight"]).tolist()}
    elif stated.get("rope.scaling.type", "none") != "none":
        config["rope_scaling"] = {
            "rope_type": stated["rope.scaling.type"],
            "factor": stated["rope.scaling.factor"],
            "original_max_position_embeddings": stated.get("rope.scaling.original_context_length"),
        }
    if family == "gemma3":
        # The file does not state it; the largest Gemma is the only one that does not scale by its heads' width.
        largest = config["num_hidden_layers"] == _GEMMA_27B_LAYERS
        by_hidden = config["hidden_size"] // config["num_attention_heads"]
        config["query_pre_attn_scalar"] = by_hidden if largest else config["head_dim"]
    return config
