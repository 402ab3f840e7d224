"""What a device must offer for the forward pass to run on it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import torch
from torch import Tensor

from engine.backends.codes import Matrix
from engine.backends.paged import LayerKV
from engine.checkpoint.architecture import Activation, Architecture
from engine.checkpoint.families.base import Experts
from engine.knobs import ActivationFormat, Formats, KVFormat, WeightFormat
from engine.span import Span


class Norm(NamedTuple):
    """x * rsqrt(mean(x^2) + eps) * weight, over the last axis."""

    weight: Tensor  # fp32
    eps: float


class Attention(NamedTuple):
    """One layer's attention. Tensors are fp32, contiguous and on the device."""

    layer: int
    angles: Tensor  # [context, head_dim] as [cos | sin]; element d of a head rotates with element d + head_dim / 2
    q_norm: Norm | None  # over each head, before RoPE
    k_norm: Norm | None
    window: int  # a token sees this many positions, its own included; 0 is all
    scale: float  # of q . k


class LatentAttention(NamedTuple):
    """One layer's latent attention. The two matrices are in the activations' type, in every format."""

    layer: int
    angles: Tensor  # [context, rope_dim] as [cos | sin]; element 2d of a rotated part turns with element 2d + 1
    norm: Norm  # of the latent
    key_up: Tensor  # [heads, key_dim, rank]
    value_up: Tensor  # [heads, value_dim, rank]
    scale: float


def route(scores: Tensor, experts: Experts, bias: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """For each row of a router's scores, the shares and the indices of its best experts, as [rows, active].

    The bias moves the choice, and not the shares.
    """
    shares = scores.float().sigmoid() if experts.sigmoid else scores.float().softmax(-1)
    merits = shares if bias is None else shares + bias
    if experts.groups > 1:
        grouped = torch.unflatten(merits, 1, (experts.groups, -1))
        totals = grouped.topk(1 + experts.sigmoid).values.sum(-1)
        closed = torch.full_like(totals, -math.inf).scatter_(1, totals.topk(experts.active_groups).indices, 0)
        merits = (grouped + closed[..., None]).flatten(1)
    chosen = merits.topk(experts.active).indices
    shares = shares.gather(1, chosen)
    if experts.normalized:
        shares /= shares.sum(-1, keepdim=True) + 1e-20
    return shares * experts.scale, chosen


class PackedWeight(Protocol):
    """A matrix in a backend's own layout."""

    @property
    def nbytes(self) -> int: ...


class KvCache(Protocol):
    """The KV of `blocks` blocks of BLOCK_TOKENS tokens. Cells that a sequence has not written may hold NaN."""

    @property
    def blocks(self) -> int: ...

    @property
    def block_bytes(self) -> int: ...

    @property
    def layers(self) -> Sequence[LayerKV]:
        """Views of the cache's own memory."""

    def read(self, ids: Sequence[int]) -> Tensor:
        """A copy of these blocks on the cache's device, as uint8 [len(ids), block_bytes]."""

    def write(self, ids: Sequence[int], data: Tensor) -> None:
        """The inverse of `read`. `data` may also be on the host."""

    def copy(self, sources: Sequence[int], targets: Sequence[int], turns: Tensor) -> None:
        """Copy tokens' KV between slots, and rotate their keys. A slot is a block's id x BLOCK_TOKENS, plus a cell.

        `turns` has each layer's angles, as fp32 [layers, rope_dim] in the order [cos | sin].
        """

    def prefault(self, ids: Sequence[int]) -> bool:
        """Give memory to the first of these blocks that has none yet, and say whether there was one. No KV changes."""

    def converted(self, kv_format: KVFormat) -> "KvCache":
        """The same blocks and content in another format. This cache is not used afterwards."""


W = TypeVar("W", bound=PackedWeight)
C = TypeVar("C", bound=KvCache)
B = TypeVar("B")  # one step's spans, packed, with their cache and activation format
B_contra = TypeVar("B_contra", contravariant=True)


class Forward(Protocol[B_contra]):
    """The model in one format. It only calls the backend's operations, the same ones in the same order for every
    batch, and never looks into their results, so a backend may record it once and replay it. It is hashable."""

    @property
    def activations(self) -> ActivationFormat: ...

    def __call__(self, batch: B_contra, /) -> Tensor: ...


class Backend(Protocol[W, C, B]):
    """Activations are [tokens, width], their rows in an order of the backend's choice."""

    @property
    def name(self) -> str: ...

    @property
    def arithmetic(self) -> str:
        """Backends that share it compute the same KV, so one may use what another has stored or sent."""

    @property
    def device(self) -> torch.device: ...

    @property
    def fingerprint(self) -> str:
        """Changes with the kernels and the hardware that they were chosen for; measurements are cached under it."""

    def candidate_formats(self) -> list[Formats]:
        """What is worth measuring here, the exact one first."""

    def check(self, architecture: Architecture, formats: Formats) -> None:
        """Raise ModelError if this model can't run in these formats."""

    def pack(self, weight: Matrix, fmt: WeightFormat, gated: bool = False) -> W:
        """From [out, in] on the host, in fp32, fp16 or bf16. A gated one is [gate; up]. `weight` may be kept.

        Only `stored` and `int4cal` are given codes, and those keep their values.
        """

    def pack_vocabulary(self, weight: Matrix, fmt: WeightFormat) -> W:
        """[vocab, hidden] for `embed`, for `head`, or for both when they are tied. It may be finer than `fmt`."""

    def pack_experts(self, weights: Iterable[Matrix], count: int, fmt: WeightFormat, gated: bool = False) -> W:
        """`count` matrices of one shape, as a stack for `mix_experts`."""

    def pack_router(self, weight: Tensor, fmt: WeightFormat) -> W:
        """For use beside experts in `fmt`. It is not rounded, since a small error there picks another expert."""

    def new_cache(self, architecture: Architecture, blocks: int, kv_format: KVFormat) -> C: ...

    def reset(self) -> None:
        """Weights or the cache are about to go: drop whatever was recorded with them."""

    def run(self, forward: Forward[B], spans: Sequence[Span], cache: C) -> Tensor:
        """Pack the spans and run `forward`: logits as [sum(span.logits), vocab], valid until the next run."""

    def run_to_states(self, forward: Forward[B], spans: Sequence[Span], cache: C) -> Tensor:
        """For a pass that ends before the head: a copy of its result, in the spans' order. All tokens want logits."""

    def hand_over(self, states: Tensor) -> None:
        """Keep these rows for the `resume` of the next run, whose tokens count them from 0."""

    def resume(self, batch: B) -> tuple[Tensor, Tensor]:
        """In place of `embed`: the rows that were handed over, and a residual of zeros."""

    def embed(self, batch: B, table: W, scale: float) -> tuple[Tensor, Tensor]:
        """The tokens' rows of the table times `scale`, and a residual of zeros in the same shape."""

    def project(self, batch: B, x: Tensor, weight: W, bias: Tensor | None) -> Tensor:
        """x @ weight^T + bias. A bias is fp32."""

    def norm_project(self, batch: B, x: Tensor, residual: Tensor, norm: Norm, weight: W, bias: Tensor | None) -> Tensor:
        """residual += x; then norm(residual) @ weight^T + bias."""

    def norm_project_gated(
        self, batch: B, x: Tensor, residual: Tensor, norm: Norm, weight: W, activation: Activation
    ) -> Tensor:
        """residual += x; then, with h = norm(residual), activation(h @ gate^T) * (h @ up^T)."""

    def mix_experts(
        self,
        batch: B,
        x: Tensor,
        scores: Tensor,
        gate_up: W,
        down: W,
        experts: Experts,
        activation: Activation,
        bias: Tensor | None = None,
    ) -> Tensor:
        """For each row, the gated MLPs of the experts that `route` chooses, added up by their shares."""

    def attend(self, batch: B, qkv: Tensor, attention: Attention) -> Tensor:
        """For rows of [q | k | v]: norm and rotate q and k, cache k and v, and attend causally through the cache."""

    def attend_latent(self, batch: B, q: Tensor, kv: Tensor, attention: LatentAttention) -> Tensor:
        """The same for rows of each head's [plain | rotated] query, and of [latent | rotated key]. See latent.py."""

    def add(self, batch: B, x: Tensor, other: Tensor) -> Tensor: ...

    def keep(self, batch: B, x: Tensor, into: Tensor) -> None:
        """Copy the rows of a step with one span. `into` is fp32 and on the device, and has as many rows as the span."""

    def rmsnorm(self, batch: B, x: Tensor, norm: Norm) -> Tensor: ...

    def head(self, batch: B, x: Tensor, residual: Tensor, norm: Norm | None, weight: W) -> Tensor:
        """norm(residual + x) @ weight^T for the rows that want logits, in the spans' order. There may be none.

        With no norm it is x @ weight^T.
        """


@runtime_checkable
class Accelerator(Protocol):
    """What a backend adds whose device has memory of its own."""

    def affordable_blocks(self, architecture: Architecture, growth_bytes: int, cache: Any) -> int:
        """How many blocks fit in place of `cache`, and leave room for weights that are so much larger."""

    def carry(self, tokens: Tensor) -> None:
        """Keep these tokens on the device, for the placeholders of the next step."""

    def warm(self, prefill: Forward[Any], decode: Forward[Any], cache: Any) -> None:
        """Compile and record now what the first steps would otherwise wait for. It writes only the scratch block."""
