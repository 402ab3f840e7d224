"""How a family of models says where it differs from Llama."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Config = dict[str, Any]  # a config.json over its family's defaults, without the nulls
LayerRule = Callable[[Config, int], bool]

MAX_EXPERTS = 1024  # the CPU kernels keep a little for each on the stack


@dataclass(frozen=True)
class Experts:
    """MLPs that stand in for a layer's one. A router scores them for each token, and the best few are averaged."""

    count: int
    active: int  # for each token
    width: int  # of each one's hidden layer
    normalized: bool  # the shares of the chosen add up to 1; otherwise those of all do
    layers: tuple[int, ...]  # that have them

    def __post_init__(self) -> None:
        if not 1 <= self.active <= self.count <= MAX_EXPERTS:
            raise ValueError(f"a token can't use {self.active} of {self.count} experts, of at most {MAX_EXPERTS}")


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
    experts: Callable[[Config], Experts | None] = lambda config: None
    renamed: Mapping[str, str] = field(default_factory=dict)  # Llama's name of a module, and the stored one
    fused: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a stored module, and Llama's that it stacks
