"""The forward pass of BERT and RoBERTa in fp32. A batch's inputs lie end to end, so no time goes to padding."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from engine.checkpoint import ModelError
from engine.checkpoint.encoder import read_encoder_config
from engine.model.tensors import SafetensorsFiles

_POOLS: dict[str, Callable[[Tensor], Tensor]] = {  # from [inputs, tokens, hidden]
    "cls": lambda x: x[:, 0],
    "max": lambda x: x.amax(1),
    "mean": lambda x: x.mean(1),
    "mean_sqrt_len_tokens": lambda x: x.sum(1) / x.shape[1] ** 0.5,
}
_OLDER_NAMES = {"weight": "gamma", "bias": "beta"}


class _Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class _EncoderLayer(NamedTuple):
    qkv: _Affine
    attention_out: _Affine
    attention_norm: _Affine
    up: _Affine
    down: _Affine
    norm: _Affine


class Encoder:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.config, self.device = read_encoder_config(folder), device
        self.weight_bytes = 0
        self._files = SafetensorsFiles(folder)
        self._words = self._tensor("embeddings.word_embeddings", "weight")
        positions = self._tensor("embeddings.position_embeddings", "weight")[self.config.first_position :]
        self._positions = positions + self._tensor("embeddings.token_type_embeddings", "weight")[0]
        self._first_norm = self._affine("embeddings.LayerNorm")
        self._layers = [self._layer(f"encoder.layer.{index}") for index in range(self.config.layers)]

    @torch.inference_mode()
    def embed(self, inputs: Sequence[Sequence[int]]) -> Tensor:
        """[inputs, dimensions], on the host. Inputs of one length attend in one call."""
        order = sorted(range(len(inputs)), key=lambda index: len(inputs[index]))
        lengths = [len(inputs[index]) for index in order]
        runs = [(len(list(equal)), length) for length, equal in groupby(lengths)]
        tokens = torch.tensor([token for index in order for token in inputs[index]], device=self.device)
        positions = torch.cat([self._positions[:length] for length in lengths])
        x = self._norm(self._words[tokens] + positions, self._first_norm)
        for layer in self._layers:
            attended = torch.cat([self._attend(run) for run in _by_run(functional.linear(x, *layer.qkv), runs)])
            x = self._norm(functional.linear(attended, *layer.attention_out).add_(x), layer.attention_norm)
            raised = functional.gelu(functional.linear(x, *layer.up))
            x = self._norm(functional.linear(raised, *layer.down).add_(x), layer.norm)
        pooled = torch.cat([self._pool(run) for run in _by_run(x, runs)]).cpu()
        return pooled[torch.tensor(order).argsort()]

    def _attend(self, qkv: Tensor) -> Tensor:
        inputs, length, _ = qkv.shape
        query, key, value = qkv.view(inputs, length, 3, self.config.heads, -1).permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(inputs * length, -1)

    def _pool(self, x: Tensor) -> Tensor:
        pooled = torch.cat([_POOLS[mode](x) for mode in self.config.poolings], dim=1)
        return functional.normalize(pooled) if self.config.normalizes else pooled

    def _norm(self, x: Tensor, norm: _Affine) -> Tensor:
        return functional.layer_norm(x, (self.config.hidden,), *norm, self.config.eps)

    def _layer(self, name: str) -> _EncoderLayer:
        parts = [self._affine(f"{name}.attention.self.{each}") for each in ("query", "key", "value")]
        qkv = _Affine(torch.cat([each.weight for each in parts]), torch.cat([each.bias for each in parts]))
        others = "attention.output.dense attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
        return _EncoderLayer(qkv, *(self._affine(f"{name}.{each}") for each in others.split()))

    def _affine(self, name: str) -> _Affine:
        return _Affine(self._tensor(name, "weight"), self._tensor(name, "bias"))

    def _tensor(self, name: str, part: str) -> Tensor:
        """A checkpoint that was saved with a head has its family before each name."""
        names = (f"{head}{name}.{end}" for head in ("", "bert.", "roberta.") for end in (part, _OLDER_NAMES[part]))
        if (stored := next((each for each in names if each in self._files), None)) is None:
            raise ModelError(f"the checkpoint has no tensor {name}.{part}")
        tensor = self._files[stored].to(self.device, torch.float32, copy=True)
        self.weight_bytes += tensor.nbytes
        return tensor


def _by_run(x: Tensor, runs: list[tuple[int, int]]) -> list[Tensor]:
    """From [tokens, width] to [inputs, length, width], for each run of so many inputs of one length."""
    parts = torch.split(x, [inputs * length for inputs, length in runs])
    return [part.view(*run, -1) for part, run in zip(parts, runs, strict=True)]
