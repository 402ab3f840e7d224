"""Random weights for any architecture: checks and benchmarks that need no download."""

import zlib

import torch
from torch import Tensor

from engine.checkpoint.architecture import Architecture


class RandomTensors:
    """Unit-gain matrices and uneven norms, so that attention and every layer move the logits. A name always gives
    the same tensor; `device` only draws them."""

    def __init__(self, architecture: Architecture, device: str = "cpu") -> None:
        hidden, inner, dim = architecture.hidden, architecture.intermediate, architecture.head_dim
        q, kv = architecture.heads * dim, architecture.kv_heads * dim
        self._family, self._device = architecture.family, device
        self._shapes: dict[str, tuple[int, ...]] = {
            "embed_tokens": (architecture.vocab, hidden),
            "lm_head": (architecture.vocab, hidden),
            "q_proj": (q, hidden),
            "k_proj": (kv, hidden),
            "v_proj": (kv, hidden),
            "o_proj": (hidden, q),
            "gate_proj": (inner, hidden),
            "up_proj": (inner, hidden),
            "down_proj": (hidden, inner),
            "q_norm": (dim,),
            "k_norm": (dim,),
        }
        self._hidden = hidden

    def __contains__(self, name: str) -> bool:
        return name.endswith(".weight") or (self._family == "qwen2" and "o_proj" not in name)

    def __getitem__(self, name: str) -> Tensor:
        *_, module, kind = name.split(".")
        shape = self._shapes.get(module, (self._hidden,))
        generator = torch.Generator(self._device).manual_seed(zlib.crc32(name.encode()))
        noise = torch.randn(shape[:1] if kind == "bias" else shape, generator=generator, device=self._device)
        if noise.dim() == 2:
            noise *= shape[1] ** -0.5
        else:
            noise = noise * 0.2 + (kind == "weight" and self._family != "gemma3_text")  # Gemma adds the 1 itself
        return noise.to(torch.bfloat16)
