"""Mistral: Llama with one sliding window for all layers."""

from engine.checkpoint.families.base import Family

MISTRAL = Family(
    defaults={"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    slides=lambda config, layer: True,
)
