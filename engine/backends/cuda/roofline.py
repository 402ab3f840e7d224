"""The two ceilings of a card, measured: no step can beat them by much."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

_SIDE, _IN_A_ROW, _COPIED_FLOATS = 8192, 5, 1 << 29


class GpuRoofline(NamedTuple):
    card: str
    software: str
    bytes_per_s: float  # of a copy, counting what it reads and what it writes
    flop_per_s: float  # of a large bf16 product


def measure_roofline(device: torch.device) -> GpuRoofline:
    # Random data: a product of zeros runs faster than a real one.
    matrix = torch.randn(_SIDE, _SIDE, device=device, dtype=torch.bfloat16)
    floats = torch.randn(_COPIED_FLOATS, device=device)
    return GpuRoofline(
        torch.cuda.get_device_name(device),
        f"torch {torch.__version__}",
        2 * floats.nbytes / _seconds(floats.clone, device),
        2 * _SIDE**3 / _seconds(lambda: matrix @ matrix.T, device),
    )


def _seconds(run: Callable[[], object], device: torch.device) -> float:
    """The best of several: a low ceiling would flatter whatever is held against it."""
    times = []
    for _ in range(9):
        torch.cuda.synchronize(device)
        start = time.perf_counter()
        for _ in range(_IN_A_ROW):
            run()
        torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times) / _IN_A_ROW
