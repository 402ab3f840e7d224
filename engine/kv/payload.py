"""A prompt's KV on its way to the device, from another worker or from the disk."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.knobs import BLOCK_TOKENS


@dataclass
class KvPayload:
    id: str
    keys: list[bytes]  # of the prompt's full blocks, and last of the partial one if there is one
    positions: range  # those that `data` holds; it starts at a block, and ends before the prompt's last token
    data: NDArray[np.uint8]  # [blocks, block_bytes]
    reused: bool = False  # it comes out of a cache, and was not computed for this request
    more: bool = False  # prefill goes on, and another part will follow

    @property
    def first_block(self) -> int:
        return self.positions.start // BLOCK_TOKENS
