"""Gemma 3 text: local and global layers, each kind with its own RoPE, and twice the norms."""

from engine.checkpoint.families.base import Family

GEMMA3 = Family(
    defaults={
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
    slides=lambda config, layer: (layer + 1) % config["sliding_window_pattern"] != 0,
    qk_norms=True,
    output_norms=True,
    norm_offset=1,
    scales_embedding=True,
)
