"""The forward pass of every supported model, on every backend."""

from dataclasses import dataclass

from torch import Tensor

from engine.backends.choice import AnyBackend
from engine.checkpoint.architecture import Architecture
from engine.knobs import ActivationFormat
from engine.model.weights import Matrices, Weights


@dataclass(frozen=True, eq=False)
class ForwardPass:
    backend: AnyBackend
    architecture: Architecture
    weights: Weights
    matrices: Matrices
    activations: ActivationFormat

    def __call__(self, batch: object) -> Tensor:
        """`x` is what the last block has yet to add to the residual: the next norm does that on its way."""
        ops, activation, experts = self.backend, self.architecture.activation, self.architecture.experts
        x, residual = ops.embed(batch, self.matrices.embedding, self.architecture.embedding_scale)
        for layer, matrices in zip(self.weights.layers, self.matrices.layers, strict=True):
            x = ops.norm_project(batch, x, residual, layer.attention_norm, matrices.qkv, layer.qkv_bias)
            x = ops.attend(batch, x, layer.attention)
            x = ops.project(batch, x, matrices.out, layer.out_bias)
            if layer.after_attention:
                x = ops.rmsnorm(batch, x, layer.after_attention)
            if experts and matrices.router is not None:
                scores = ops.norm_project(batch, x, residual, layer.mlp_norm, matrices.router, None)
                x = ops.rmsnorm(batch, residual, layer.mlp_norm)
                x = ops.mix_experts(batch, x, scores, matrices.gate_up, matrices.down, experts, activation)
            else:
                x = ops.norm_project_gated(batch, x, residual, layer.mlp_norm, matrices.gate_up, activation)
                x = ops.project(batch, x, matrices.down, None)
            if layer.after_mlp:
                x = ops.rmsnorm(batch, x, layer.after_mlp)
        return ops.head(batch, x, residual, self.weights.final_norm, self.matrices.head)
