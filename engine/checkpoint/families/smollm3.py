"""SmolLM3: Llama with no RoPE in some layers."""

from engine.checkpoint.families.base import Config, Family


def _rotates(config: Config, layer: int) -> bool:
    if "no_rope_layers" in config:
        return bool(config["no_rope_layers"][layer])  # despite the name, 0 means no RoPE
    return bool((layer + 1) % config["no_rope_layer_interval"])


SMOLLM3 = Family(
    defaults={
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "tie_word_embeddings": True,
        "rope_theta": 2_000_000.0,
        "no_rope_layer_interval": 4,
    },
    slides=lambda config, layer: bool(config.get("use_sliding_window")) and not _rotates(config, layer),
    rotates=_rotates,
)
