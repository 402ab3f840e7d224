"""A GGUF file's tensors under transformers' names, with what llama.cpp's converter did to them undone."""

from pathlib import Path

import torch
from torch import Tensor

from engine.checkpoint.architecture import Architecture
from engine.checkpoint.gguf.header import read_header
from engine.checkpoint.gguf.values import read_values

_MODULES = {
    "token_embd": "embed_tokens",
    "output": "lm_head",
    "output_norm": "norm",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_GEMMA_MODULES = _MODULES | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


class GgufTensors:
    def __init__(self, path: Path, architecture: Architecture) -> None:
        self._path, self._architecture = path, architecture
        modules = _GEMMA_MODULES if architecture.family == "gemma3_text" else _MODULES
        self._stored = {
            ".".join("layers" if word == "blk" else modules.get(word, word) for word in name.split(".")): stored
            for name, stored in read_header(path).tensors.items()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def __getitem__(self, name: str) -> Tensor:
        tensor, family = torch.from_numpy(read_values(self._path, self._stored[name])), self._architecture.family
        if family == "gemma3_text" and name.endswith("norm.weight"):
            return tensor - 1
        if family == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
            # There, RoPE pairs neighbours; here, the two halves of a head.
            pairs = tensor.reshape(-1, self._architecture.head_dim // 2, 2, *tensor.shape[1:])
            return pairs.transpose(1, 2).reshape(tensor.shape)
        return tensor
