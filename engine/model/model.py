"""A loaded model with its KV cache: all that the scheduler's side of a worker knows of tensors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from engine.backends.base import Accelerator, Attention, KvCache
from engine.backends.choice import AnyBackend, choose_backend
from engine.backends.paged import LayerKV
from engine.backends.reference import rotated_queries
from engine.checkpoint.architecture import Architecture, read_architecture
from engine.checkpoint.precision import Precision, read_precision
from engine.knobs import BLOCK_TOKENS, Formats, WeightFormat
from engine.kv.moves import Place
from engine.model.calibrated import CalibratedWeights, can_calibrate
from engine.model.forward import ForwardPass
from engine.model.looped import LoopedPass, LoopingSpan, blocks_of_all_loops
from engine.model.quantized_tensors import QuantizedTensors
from engine.model.tensors import SafetensorsFiles, Tensors
from engine.model.weights import Matrices, Weights
from engine.process import heap
from engine.span import Span, holds_prefill, without_gaps

CPU_CACHE_TOKENS = 32768
CPU_CACHE_SHARE = 0.25  # of the available memory, at most
_COPIED_AT_ONCE = 16  # blocks


def open_tensors(path: Path, architecture: Architecture) -> Tensors:
    if path.is_dir():
        stored = SafetensorsFiles(path)
        return QuantizedTensors(stored, architecture.quantization) if architecture.quantization else stored
    from engine.model.gguf_tensors import GgufTensors

    return GgufTensors(path, architecture)


def _phase(spans: Sequence[Span]) -> str:
    return "prefill" if holds_prefill(spans) else "decode"


class Model:
    """It starts with the scratch block alone: call `set_cache` before `step`. One thread uses it at a time."""

    def __init__(
        self,
        architecture: Architecture,
        tensors: Tensors,
        backend: AnyBackend,
        formats: Formats | None = None,
        path: Path | None = None,
    ) -> None:
        """`path` is the checkpoint of the tensors, if they have one."""
        self.architecture, self.backend = architecture, backend
        self.device, self.backend_name = backend.device, backend.name
        self._loops = architecture.loops
        # `step` returns before the device is done. A looped model may need its gate's answers first.
        self.runs_ahead = isinstance(backend, Accelerator) and self._loops == 1
        self.threads = 1
        self.notes: list[str] = []
        self.precision = read_precision(path, architecture) if path else Precision()
        self._calibrated = CalibratedWeights(path, architecture) if path else None
        self.formats = (formats or self.possible_formats()[0]).formats
        backend.check(architecture, self.formats)
        self._weights = Weights(architecture, tensors, backend, self._calibrated.matrix if self._calibrated else None)
        self._cache: KvCache = self._new_cache(1)
        self._matrices: dict[WeightFormat, Matrices] = {}
        self._carried = 0
        self._passes: dict[str, ForwardPass] = {}
        self._looped: dict[str, LoopedPass] = {}
        self._pack(self.formats)

    @classmethod
    def load(cls, path: Path, device: str = "auto", formats: Formats | None = None, threads: int = 1) -> "Model":
        """Without `formats`, it loads in the smallest exact ones."""
        architecture = read_architecture(path)
        backend, notes = choose_backend(device, threads)
        model = cls(architecture, open_tensors(path, architecture), backend, formats, path)
        model.threads, model.notes = threads, notes + architecture.notes
        return model

    @property
    def weight_bytes(self) -> int:
        distinct = {id(part): part for matrices in self._matrices.values() for part in matrices.parts()}
        return sum(part.nbytes for part in distinct.values()) + self._weights.constant_bytes

    @property
    def block_bytes(self) -> int:
        return self._cache.block_bytes * self._loops

    @property
    def blocks(self) -> int:
        return self._cache.blocks // self._loops

    @property
    def kv_layers(self) -> Sequence[LayerKV]:
        """Views of the cache, valid until its size or format changes."""
        return self._cache.layers

    def candidate_formats(self) -> list[Formats]:
        """What is worth measuring on this device now, the exact one first."""
        is_calibrated = bool(self._calibrated and self._calibrated.digest)
        return [each for each in self.possible_formats() if is_calibrated or "int4cal" not in each.weight_formats]

    def possible_formats(self) -> list[Formats]:
        """Also those that need calibration. None is larger than the exact one: it could only cost more."""
        offered, exact = self.backend.candidate_formats(), Formats(weights=self.precision.exact)
        if exact not in offered and exact.weights != "stored":
            exact = offered[0]
        most = self.precision.bits(exact.weights)
        fitting = [each for each in offered if max(map(self.precision.bits, each.weight_formats)) <= most]
        if exact.weights == "stored" or self._calibrated is None or not can_calibrate(self.architecture):
            fitting = [each for each in fitting if "int4cal" not in each.weight_formats]
        return [exact, *(each for each in fitting if each != exact)]

    def equivalent_formats(self, formats: Formats) -> list[Formats]:
        """The others that compute the same, since they only hold this checkpoint's weights in another exact format."""
        exact = {self.backend.candidate_formats()[0].weights, self.possible_formats()[0].weights}
        phases = formats.weights, formats.prefill_weights or formats.weights
        others = (
            formats.formats.model_copy(update={"weights": weights, "prefill_weights": prefill_weights})
            for weights, prefill_weights in product(*(sorted(exact) if each in exact else [each] for each in phases))
        )
        return [each for each in others if each.key != formats.key]

    def provenance(self, key: str) -> str:
        """What the key of some formats leaves unsaid about their weights. Whatever outlasts this process needs both."""
        return self._calibrated.digest if self._calibrated and "int4cal" in key else ""

    def set_formats(self, formats: Formats) -> None:
        """Switch between steps, keeping the cache's content. If it raises, the old formats are still in force."""
        formats = formats.formats
        if formats.key != self.formats.key:
            self.backend.check(self.architecture, formats)
            self.backend.reset()
            try:
                self._pack(formats)
                if formats.kv_format != self.formats.kv_format:
                    self._cache = self._cache.converted(formats.kv_format)
            except Exception:
                self._pack(self.formats)
                raise
            self._warm()
        self.formats = formats

    def default_blocks(self, share: float = 1.0) -> int:
        """A cache that fits in every format into that share of the free memory, the scratch block included."""
        if isinstance(self.backend, Accelerator):
            most = self.architecture.parameters * self.precision.bits(self.possible_formats()[0].weights) / 8
            growth = max(0, int(most) - self.weight_bytes)
            blocks = self.backend.affordable_blocks(self.architecture, growth, self._cache) // self._loops
            return math.ceil(share * blocks)
        full = self.backend.new_cache(self.architecture, 1, "full").block_bytes * self._loops
        affordable = int(heap.available_bytes() * CPU_CACHE_SHARE * share) // full
        return 1 + min(CPU_CACHE_TOKENS // BLOCK_TOKENS, affordable)

    def set_cache(self, blocks: int) -> None:
        """Replace the cache by an empty one with the ids 0 (scratch) to blocks - 1."""
        self.backend.reset()
        self._cache = self._new_cache(1)  # both may not fit
        self._cache = self._new_cache(blocks)
        self._warm()

    def keep_only(self, ids: Sequence[int]) -> None:
        """Give the memory of all other blocks back to the system, until they are written. A GPU keeps its pool."""
        if self.device.type == "cpu":
            kept = self._new_cache(self.blocks)
            for first in range(0, len(ids), _COPIED_AT_ONCE):
                some = blocks_of_all_loops(ids[first : first + _COPIED_AT_ONCE], self._loops)
                kept.write(some, self._cache.read(some))
            self.backend.reset()
            self._cache = kept

    def step(self, spans: Sequence[Span]) -> Tensor:
        """Logits as [sum(span.logits), vocab] in the spans' order, on the device, valid until the next step."""
        spans = without_gaps(spans)
        self._check(spans)
        if self._looped:
            return self.run_to_exits([LoopingSpan(span) for span in spans])
        return self.backend.run(self._passes[_phase(spans)], spans, self._cache)

    def run_loop(self, batch: Sequence[LoopingSpan]) -> None:
        """Of a looped model: the next loop of each span."""
        if fresh := [each.span for each in batch if not each.loop]:
            self._check(fresh)
        self._looped[_phase([each.span for each in batch])].run_loop(batch, self._cache)

    def exit_logits(self, done: Sequence[LoopingSpan]) -> Tensor:
        return self._looped[_phase([each.span for each in done])].logits(done, self._cache)

    def run_to_exits(self, batch: Sequence[LoopingSpan]) -> Tensor:
        """All loops that the spans still need, with no refills. Returns their logits."""
        while going := [each for each in batch if not each.is_done]:
            self.run_loop(going)
        return self.exit_logits(batch)

    def queries(self, span: Span) -> Iterator[Tensor]:
        """Run the span. Then for each layer its queries, rotated and scaled, as fp32 [tokens, heads, head_dim].

        They are valid until the next call. The model must not have latent attention.
        """
        self._check([span])
        shape, name = self.architecture, f"queries of {len(span.tokens)}"
        if name not in self._passes:
            size = shape.layers, len(span.tokens), *shape.attention_outputs
            self._passes[name] = replace(self._passes["prefill"], kept_qkv=torch.empty(size, device=self.device))
        forward = self._passes[name]
        self.backend.run(forward, [span], self._cache)
        assert forward.kept_qkv is not None
        positions = slice(span.cached + span.dropped, span.cached + span.dropped + len(span.tokens))
        return (
            rotated_queries(qkv, cast(Attention, layer.attention), positions, shape.heads)
            for qkv, layer in zip(forward.kept_qkv, self._weights.layers, strict=True)
        )

    def carry(self, tokens: Tensor) -> None:
        """If the model `runs_ahead`: keep these tokens on the device, for the next step's placeholders."""
        cast(Accelerator, self.backend).carry(tokens)
        self._carried = len(tokens)

    def read_blocks(self, ids: Sequence[int]) -> Tensor:
        """A copy on the host, as uint8 [len(ids), block_bytes]."""
        data = self.gather_blocks(ids)
        return data if data.is_cpu else torch.empty(data.shape, dtype=data.dtype, pin_memory=True).copy_(data)

    def gather_blocks(self, ids: Sequence[int]) -> Tensor:
        """The same copy, left on the device."""
        self._check_blocks(ids)
        return self._cache.read(blocks_of_all_loops(ids, self._loops)).view(len(ids), self.block_bytes)

    def write_blocks(self, ids: Sequence[int], data: Tensor) -> None:
        self._check_blocks(ids)
        if data.dtype != torch.uint8 or data.shape != (len(ids), self.block_bytes):
            raise ValueError(f"expected {len(ids)} blocks of {self.block_bytes} bytes, got {tuple(data.shape)}")
        self._cache.write(blocks_of_all_loops(ids, self._loops), data.contiguous().view(-1, self._cache.block_bytes))

    def prefault(self, ids: Sequence[int]) -> bool:
        """As `KvCache.prefault`."""
        return self._cache.prefault(blocks_of_all_loops(ids, self._loops))

    def _new_cache(self, blocks: int) -> KvCache:
        cache: KvCache = self.backend.new_cache(self.architecture, blocks * self._loops, self.formats.kv_format)
        return cache

    def copy_kv(self, source: Place, target: Place, tokens: int) -> None:
        """Keys are rotated from their old positions to their new ones. The two places must not overlap."""
        slots = []
        for blocks, start in (source, target):
            if start < 0 or start + tokens > min(self.architecture.context, len(blocks) * BLOCK_TOKENS):
                raise ValueError(f"{tokens} tokens at {start} overrun the context or their {len(blocks)} blocks")
            self._check_blocks(blocks)
            positions = range(start, start + tokens)
            slots.append([blocks[at // BLOCK_TOKENS] * BLOCK_TOKENS + at % BLOCK_TOKENS for at in positions])
        self._cache.copy(slots[0], slots[1], self._weights.turns(source.position, target.position))

    def _pack(self, formats: Formats) -> None:
        prefill = formats.prefill_weights or formats.weights
        needed = {prefill, formats.weights}
        if isinstance(self.backend, Accelerator):
            # There is no room for old and new at once, and the host's copy can always bring the old back.
            self._passes, self._looped = {}, {}
            self._matrices = {fmt: self._matrices[fmt] for fmt in needed & self._matrices.keys()}
        self._matrices = {fmt: self._matrices.get(fmt) or self._weights.pack(fmt) for fmt in needed}
        common = self.backend, self.architecture, self._weights
        self._passes = {
            "prefill": ForwardPass(*common, self._matrices[prefill], formats.prefill_activations),
            "decode": ForwardPass(*common, self._matrices[formats.weights], formats.activations),
        }
        if self._loops > 1:
            self._looped = {phase: LoopedPass(forward) for phase, forward in self._passes.items()}
        heap.trim()

    def _warm(self) -> None:
        if isinstance(self.backend, Accelerator) and self.blocks > 1:
            passes = self._passes
            if self._looped:
                passes = {phase: looped.layers for phase, looped in self._looped.items()}
                self.backend.hand_over(torch.zeros(1, self.architecture.hidden, device=self.device))
            self.backend.warm(passes["prefill"], passes["decode"], self._cache)

    def _check(self, spans: Sequence[Span]) -> None:
        """Kernels trust their indices."""
        if not spans:
            raise ValueError("a step needs at least one span")
        for span in spans:
            tokens, cached, blocks, logits = span.tokens, span.cached, span.blocks, span.logits
            if not tokens or cached < 0 or not 0 <= logits <= len(tokens):
                raise ValueError(f"a span of {len(tokens)} tokens after {cached} can't give {logits} logits")
            if span.dropped < 0 or span.dropped % BLOCK_TOKENS:
                raise ValueError(f"{span.dropped} dropped tokens are not whole blocks")
            if cached + len(tokens) > min(self.architecture.context - span.dropped, len(blocks) * BLOCK_TOKENS):
                raise ValueError(f"{cached + len(tokens)} tokens overrun the context or their {len(blocks)} blocks")
            if min(tokens) < -self._carried or max(tokens) >= self.architecture.vocab:
                raise ValueError(f"a token lies outside the vocabulary of {self.architecture.vocab}")
            self._check_blocks(blocks[cached // BLOCK_TOKENS :])  # earlier steps checked the earlier ones

    def _check_blocks(self, ids: Sequence[int]) -> None:
        if len(ids) and (min(ids) < 0 or max(ids) >= self.blocks):
            raise ValueError(f"a block lies outside the cache of {self.blocks}")
