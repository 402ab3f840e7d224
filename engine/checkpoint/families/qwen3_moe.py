"""Qwen3-MoE: Qwen3 with many small experts, in all layers or in some."""

from engine.checkpoint.families.base import Config, Experts, Family


def _experts(config: Config) -> Experts | None:
    count = int(config["num_local_experts" if "num_local_experts" in config else "num_experts"])  # transformers 5, or 4
    step, dense = config["decoder_sparse_step"], config.get("mlp_only_layers", ())
    layers = tuple(at for at in range(config["num_hidden_layers"]) if (at + 1) % step == 0 and at not in dense)
    if not count or not layers:
        return None
    active, width = int(config["num_experts_per_tok"]), int(config["moe_intermediate_size"])
    return Experts(count, active, width, bool(config.get("norm_topk_prob")), layers)


QWEN3_MOE = Family(
    defaults={
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "sliding_window": 4096,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "decoder_sparse_step": 1,
    },
    slides=lambda config, layer: bool(config.get("use_sliding_window")),
    qk_norms=True,
    experts=_experts,
)
