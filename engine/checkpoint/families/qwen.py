"""Qwen2, Qwen2.5 and Qwen3: the later layers may have a sliding window."""

from engine.checkpoint.families.base import Config, Family

_DEFAULTS = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}


def _slides(config: Config, layer: int) -> bool:
    return bool(config.get("use_sliding_window")) and layer >= config["max_window_layers"]


QWEN2 = Family(defaults=_DEFAULTS, slides=_slides)
QWEN3 = Family(defaults=_DEFAULTS | {"head_dim": 128}, slides=_slides, qk_norms=True)
