"""Mixtral: Mistral with experts in every layer."""

from dataclasses import replace

from engine.checkpoint.families.base import Config, Experts
from engine.checkpoint.families.mistral import MISTRAL


def _experts(config: Config) -> Experts:
    return Experts(
        count=int(config["num_local_experts"]),
        active=int(config["num_experts_per_tok"]),
        width=int(config["intermediate_size"]),
        normalized=True,
        layers=tuple(range(config["num_hidden_layers"])),
    )


MIXTRAL = replace(
    MISTRAL,
    defaults={
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1_000_000.0,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    },
    experts=_experts,
    renamed={"mlp": "block_sparse_moe", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"},
)
