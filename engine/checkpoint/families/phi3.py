"""Phi-3, Phi-3.5 and Phi-4: fused projections, and RoPE on all or a part of each head."""

from engine.checkpoint.families.base import Family

PHI3 = Family(
    defaults={"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
    slides=lambda config, layer: True,
    partial_rope=True,
    rope_aliases={"su": "longrope", "yarn": "longrope"},
    fused={"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")},
)
