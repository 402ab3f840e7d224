"""Replays small steps as CUDA graphs: launched kernel by kernel, they would wait for the host."""

from typing import NamedTuple

import torch
from torch import Tensor

from engine.backends.base import Forward
from engine.backends.cuda.batch import BatchShape, CudaBatch, unpack
from engine.backends.cuda.cache import SlabCache

# A larger step keeps the card busy by itself, and padding it would cost more than launching it.
MAX_DECODES, MAX_CHUNK_TOKENS = 256, 2048
_COARSEST = 256  # buckets double up to here, and then grow by this much
BUFFER_WORDS = 1 << 22  # a step whose block tables are longer runs without a graph
WARMED = [
    *(BatchShape(1 << power, 0, 0) for power in range(7)),
    BatchShape(0, 16, 32),
    BatchShape(0, 16, 128),
    BatchShape(16, 16, 512),
]


class CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: CudaBatch
    hidden: Tensor


def bucket(shape: BatchShape) -> BatchShape | None:
    """The shape of the graph that runs this step, if any does. Mixed steps share few, as each takes a capture."""
    if shape.decodes > MAX_DECODES or shape.chunk_tokens > MAX_CHUNK_TOKENS:
        return None
    if not shape.chunks:
        return BatchShape(_room(shape.decodes, 1), 0, 0)
    return BatchShape(_room(shape.decodes, 16), _room(shape.chunks, 16), _room(shape.chunk_tokens, 32))


class CudaGraphRunner:
    """All graphs share their input, their output and their working memory. They hold the addresses of the weights
    and of one cache, and must not outlive either."""

    def __init__(self, cache: SlabCache, dtype: torch.dtype, stream: torch.cuda.Stream) -> None:
        self._cache, self._stream = cache, stream
        self._input = torch.zeros(BUFFER_WORDS, dtype=torch.int32, device=cache.device)
        rows = MAX_DECODES + MAX_CHUNK_TOKENS
        self._output = torch.empty(rows, cache.architecture.hidden, dtype=dtype, device=cache.device)
        self._pool = torch.cuda.graph_pool_handle()
        self._recordings: dict[tuple[Forward[CudaBatch], BatchShape], CapturedGraph] = {}

    def replay(self, forward: Forward[CudaBatch], shape: BatchShape, packed: Tensor) -> tuple[CudaBatch, Tensor]:
        graph, batch, hidden = self.record(forward, shape)
        self._input[: len(packed)].copy_(packed.pin_memory(), non_blocking=True)
        graph.replay()
        return batch, hidden

    def record(self, forward: Forward[CudaBatch], shape: BatchShape) -> CapturedGraph:
        """On a batch of padding alone, which touches only the scratch block, so it is safe while serving."""
        if recording := self._recordings.get((forward, shape)):
            return recording
        batch, graph = unpack(self._input.zero_(), shape, self._cache), torch.cuda.CUDAGraph()
        hidden = self._output[: shape.rows]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            forward(batch)  # compiles, and sets up cuBLAS for this thread, which a capture can't
            self._stream.synchronize()
            # Not torch.cuda.graph, which collects garbage and empties the allocator's cache each time.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                hidden.copy_(forward(batch))
            finally:
                graph.capture_end()
        recording = self._recordings[forward, shape] = CapturedGraph(graph, batch, hidden)
        return recording


def _room(count: int, least: int) -> int:
    return count and max(least, min(1 << (count - 1).bit_length(), -(-count // _COARSEST) * _COARSEST))
