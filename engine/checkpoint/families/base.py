"""How a family of models says where it differs from Llama."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Config = dict[str, Any]  # a config.json over its family's defaults, without the nulls
LayerRule = Callable[[Config, int], bool]


@dataclass(frozen=True)
class Family:
    defaults: Config  # checkpoints leave out what equals transformers' defaults for their family
    slides: LayerRule = lambda config, layer: False  # if `sliding_window` is set, and `layer_types` is not
    rotates: LayerRule = lambda config, layer: True
    partial_rope: bool = False  # it obeys `partial_rotary_factor`
    rope_aliases: Mapping[str, str] = field(default_factory=dict)  # its own names for types of RoPE scaling
    qk_norms: bool = False
    output_norms: bool = False  # attention and the MLP each have a norm after them too
    norm_offset: int = 0  # is added to the stored weights of every norm
    scales_embedding: bool = False  # by the square root of its width
    fused: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a stored module, and Llama's that it stacks
