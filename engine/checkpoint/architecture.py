"""The shape of a model, read from its checkpoint."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from engine.checkpoint.base import ModelError, read_json
from engine.checkpoint.rope import Rope, read_rope

Activation = Literal["silu", "gelu"]  # GELU in its tanh form

FAMILIES = ("llama", "qwen2", "qwen3", "gemma3_text")
_ACTIVATIONS: dict[str, Activation] = {"silu": "silu", "gelu_pytorch_tanh": "gelu"}

# Checkpoints leave out what equals transformers' defaults for their family.
_QWEN_DEFAULTS = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "qwen2": _QWEN_DEFAULTS,
    "qwen3": _QWEN_DEFAULTS | {"head_dim": 128},
    "gemma3_text": {
        "vocab_size": 262208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1_000_000.0,
        "rope_local_base_freq": 10_000.0,
    },
}


@dataclass(frozen=True)
class Architecture:
    family: str
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    context: int
    eps: float
    activation: Activation
    tied: bool  # the head is the embedding
    attention_scale: float
    embedding_scale: float
    windows: tuple[int, ...]  # for each layer, how many positions a token sees; 0 is all
    ropes: tuple[Rope, ...]  # for each layer

    @property
    def layer_parameters(self) -> int:
        """In the matrices of all layers."""
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        return self.layers * self.hidden * (attention + 3 * self.intermediate)

    @property
    def kv_values_per_token(self) -> int:
        return self.layers * 2 * self.kv_heads * self.head_dim

    @property
    def parameters(self) -> int:
        return self.layer_parameters + self.vocab * self.hidden * (1 if self.tied else 2)


def read_architecture(path: Path) -> Architecture:
    try:
        if path.is_file():
            from engine.checkpoint.gguf.config import read_config

            return from_config(read_config(path))
        return from_config(read_json(path / "config.json"))
    except KeyError as error:
        raise ModelError(f"{path}: the model's configuration lacks {error}") from error
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise ModelError(f"{path}: the model's configuration is not valid: {error}") from error


def from_config(config: dict[str, Any]) -> Architecture:
    """From the contents of a transformers config.json."""
    if config.get("quantization_config"):
        method = config["quantization_config"].get("quant_method", "an unknown method")
        raise ModelError(f"this checkpoint is quantized with {method}; give the unquantized one, or a GGUF file")
    if config.get("model_type") == "gemma3":  # the text half of a multimodal checkpoint
        config = config["text_config"] | {"model_type": "gemma3_text"}
    family = config.get("model_type")
    if family not in FAMILIES:
        known = "Llama, Qwen2, Qwen3 or Gemma 3 text, or for embeddings BERT, RoBERTa or XLM-RoBERTa"
        raise ModelError(f"the architecture {family!r} is not supported; use {known}")
    config = _DEFAULTS[family] | {key: value for key, value in config.items() if value is not None}
    for feature in ("mlp_bias", "attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention"):
        if config.get(feature):
            raise ModelError(f"{family} with {feature} is not supported")
    activation = config.get("hidden_activation") or config.get("hidden_act", "silu")
    if activation not in _ACTIVATIONS:
        raise ModelError(f"the activation {activation!r} is not supported")
    hidden, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
    kv_heads, head_dim = int(config.get("num_key_value_heads", heads)), int(config.get("head_dim", hidden // heads))
    if heads % kv_heads:
        raise ValueError(f"{heads} heads can't share {kv_heads} KV heads")
    sliding = _sliding_layers(config)
    ropes = tuple(read_rope(config, local) for local in sliding)
    return Architecture(
        family=family,
        layers=len(sliding),
        hidden=hidden,
        intermediate=int(config["intermediate_size"]),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        vocab=int(config["vocab_size"]),
        context=max(int(config["max_position_embeddings"]), *(rope.stretched_context for rope in ropes)),
        eps=float(config.get("rms_norm_eps", 1e-6)),
        activation=_ACTIVATIONS[activation],
        tied=bool(config.get("tie_word_embeddings")),
        attention_scale=config.get("query_pre_attn_scalar", head_dim) ** -0.5,
        embedding_scale=hidden**0.5 if family == "gemma3_text" else 1.0,
        windows=tuple(int(config["sliding_window"]) if local else 0 for local in sliding),
        ropes=ropes,
    )


def _sliding_layers(config: dict[str, Any]) -> list[bool]:
    layers = range(config["num_hidden_layers"])
    if "layer_types" in config:
        return [kind == "sliding_attention" for kind, _ in zip(config["layer_types"], layers, strict=True)]
    if config["model_type"] == "gemma3_text":
        return [(layer + 1) % config["sliding_window_pattern"] != 0 for layer in layers]
    return [bool(config.get("use_sliding_window")) and layer >= config["max_window_layers"] for layer in layers]
