"""What launching a kernel must know about where it runs."""

from collections.abc import Callable

import triton
from triton.runtime.errors import OutOfResources

# Triton's interpreter runs kernels on the CPU. It computes garbage in bf16, with no error: give it fp32.
INTERPRETED: bool = triton.knobs.runtime.interpret


def with_most_stages(launch: Callable[[int], object], stages: int) -> None:
    """The tuning is for Hopper. A card with less shared memory gets as many pipeline stages as fit."""
    for fewer in range(stages, 1, -1):
        try:
            launch(fewer)
        except OutOfResources:
            continue
        return
    launch(1)
