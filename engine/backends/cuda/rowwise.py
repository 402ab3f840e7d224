"""Per-token kernels: residual add + RMSNorm, the MLP's gate, RoPE + KV write. All tensors are contiguous."""

# Triton has no types.
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from torch import Tensor

from engine.backends.base import Attention, Norm
from engine.backends.paged import LayerKV
from engine.checkpoint.architecture import Activation
from engine.knobs import BLOCK_TOKENS


@triton.jit
def _add_rmsnorm(
    X: tl.tensor, Residual: tl.tensor, W: tl.tensor, Y: tl.tensor, eps: tl.tensor, N: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    col = tl.arange(0, BLOCK)
    at, ok = tl.program_id(0).to(tl.int64) * N + col, col < N
    w = tl.load(W + col, ok, 0.0).to(tl.float32)
    h = tl.load(X + at, ok, 0.0).to(tl.float32)
    if Residual is not None:
        h += tl.load(Residual + at, ok, 0.0).to(tl.float32)
        tl.store(Residual + at, h, ok)
    tl.store(Y + at, h * tl.rsqrt(tl.sum(h * h) / N + eps) * w, ok)


def add_rmsnorm(x: Tensor, residual: Tensor | None, norm: Norm) -> Tensor:
    """Add x to residual in place and return the sum's RMSNorm; without a residual, that of x."""
    y, (rows, n) = torch.empty_like(x), x.shape
    _add_rmsnorm[(rows,)](x, residual, norm.weight, y, norm.eps, n, triton.next_power_of_2(n), num_warps=8)
    return y


@triton.jit
def _gate(X: tl.tensor, Y: tl.tensor, GELU: tl.constexpr, N: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row, col = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(X + row * 2 * N + col, col < N, 0.0).to(tl.float32)
    up = tl.load(X + row * 2 * N + N + col, col < N, 0.0).to(tl.float32)
    z = 1.5957691216 * (gate + 0.044715 * gate * gate * gate) if GELU else gate  # 1 + tanh(z / 2) = 2 sigmoid(z)
    tl.store(Y + row * N + col, gate * tl.sigmoid(z) * up, col < N)


def gate(x: Tensor, activation: Activation) -> Tensor:
    """Rows of x are [gate | up]; return activation(gate) * up."""
    rows, n = x.shape[0], x.shape[1] // 2
    y = x.new_empty(rows, n)
    _gate[(rows, triton.cdiv(n, 1024))](x, y, activation == "gelu", n, 1024)
    return y


@triton.jit
def in_head(mask: tl.tensor, d: tl.tensor, D: tl.constexpr, D2: tl.constexpr) -> tl.tensor:
    """A head of D elements is worked on as D2, the next power of two. Where the two are equal, this costs nothing."""
    if D < D2:
        mask &= d < D
    return mask


@triton.jit
def _rotate(
    heads: tl.tensor, ok: tl.tensor, W: tl.tensor, Angles: tl.tensor, eps: tl.tensor, D: tl.constexpr,
    D2: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    d = tl.arange(0, D2)[None, :]
    mate, ok = (d + D // 2) % D, in_head(ok, d, D, D2)
    x, y = tl.load(heads + d, ok, 0.0).to(tl.float32), tl.load(heads + mate, ok, 0.0).to(tl.float32)
    if W is not None:
        inv = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / D + eps)
        x, y = (
            x * inv * tl.load(W + (d % D if D < D2 else d)).to(tl.float32),
            y * inv * tl.load(W + mate).to(tl.float32),
        )
    cos, sin = tl.load(Angles + d % (D // 2)), tl.load(Angles + D // 2 + d % (D // 2))
    return x * cos + tl.where(d < D // 2, -y, y) * sin


@triton.jit
def _put(x: tl.tensor, Cache: tl.tensor, Scale: tl.tensor, cell: tl.tensor, D: tl.constexpr, D2: tl.constexpr) -> None:
    if Scale is not None:
        scale = tl.maximum(tl.max(tl.abs(x)), 1e-12) / 127
        tl.store(Scale + cell, scale)
        x = tl.floor(x / scale + 0.5)  # a cast alone truncates
    d = tl.arange(0, D2)[None, :]
    tl.store(Cache + cell * D + d, x, d < D if D < D2 else None)


@triton.jit
def _rope_write(
    QKV: tl.tensor, Pos: tl.tensor, Slots: tl.tensor, Angles: tl.tensor, QNorm: tl.tensor, KNorm: tl.tensor,
    Q: tl.tensor, K: tl.tensor, V: tl.tensor, KScale: tl.tensor, VScale: tl.tensor, eps: tl.tensor, H: tl.constexpr,
    G: tl.constexpr, G2: tl.constexpr, D: tl.constexpr, D2: tl.constexpr, PAGE: tl.constexpr,
) -> None:  # fmt: skip
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    row, angles = QKV + token * (G + 2) * H * D, Angles + tl.load(Pos + token) * D
    slot, g, d = tl.load(Slots + token).to(tl.int64), tl.arange(0, G2)[:, None], tl.arange(0, D2)[None, :]
    q = _rotate(row + (head * G + g) * D, g < G, QNorm, angles, eps, D, D2)
    k = _rotate(row + (G * H + head) * D, d < D, KNorm, angles, eps, D, D2)
    v = tl.load(row + (G * H + H + head) * D + (d % D if D < D2 else d)).to(tl.float32)  # the spare lanes repeat others
    cell = (slot // PAGE * H + head) * PAGE + slot % PAGE
    tl.store(Q + ((token * H + head) * G + g) * D + d, q, in_head(g < G, d, D, D2))
    _put(k, K, KScale, cell, D, D2)
    _put(v, V, VScale, cell, D, D2)


def rope_write(qkv: Tensor, positions: Tensor, slots: Tensor, kv: LayerKV, attention: Attention) -> Tensor:
    """Rotate rows of [q | k | v], cache k and v at slots, and return q as [tokens, heads, dim]."""
    _, h, _, d = kv.k.shape
    tokens, g = qkv.shape[0], qkv.shape[1] // (h * d) - 2
    q = qkv.new_empty(tokens, h * g, d)
    sizes = h, g, triton.next_power_of_2(g), d, triton.next_power_of_2(d), BLOCK_TOKENS
    (q_norm, eps), (k_norm, _) = (norm or (None, 0.0) for norm in (attention.q_norm, attention.k_norm))
    _rope_write[(tokens, h)](qkv, positions, slots, attention.angles, q_norm, k_norm, q, *kv, eps, *sizes, num_warps=1)
    return q
