"""The tokens in a trace's blocks: as the rows state it, or as their lengths and numbers of ids show."""

import math

import numpy as np

from intent.errors import InputError
from setpoint.traffic.row import Rows

MOONCAKE_BLOCK_TOKENS = 512


class BlockSize:
    """A prompt of L tokens with n ids fits blocks of B tokens if (n - 1) B < L < (n + 1) B: its tail may have no id."""

    def __init__(self, hint: int | None) -> None:
        self._hint = hint
        self._stated: set[int] = set()
        self._is_unstated = False
        self._least, self._most = 1, math.inf  # of the sizes that fit every row which states none

    def observe(self, rows: Rows) -> None:
        named = np.broadcast_to(rows.block_counts, rows.time_s.shape) > 0
        if not named.any():
            return
        sizes = np.asarray(rows.block_sizes)[named]
        self._stated.update(np.unique(sizes[sizes > 0]).tolist())
        if len(self._stated) > 1:
            raise InputError(f"mixes blocks of {sorted(self._stated)[:9]} tokens; read each size by itself")
        if not sizes.all():
            tokens, counts = (np.asarray(each)[named][sizes == 0] for each in (rows.prompt_tokens, rows.block_counts))
            self._is_unstated = True
            self._least = max(self._least, int((tokens // (counts + 1)).max()) + 1)
            if (several := counts > 1).any():
                self._most = min(self._most, int(((tokens[several] - 1) // (counts[several] - 1)).min()))

    def result(self) -> int | None:
        """None if no row has block ids."""
        if not (self._stated or self._is_unstated):
            return None
        sizes = self._stated | ({self._hint} if self._hint else {self._shown()} if self._is_unstated else set())
        if len(sizes) > 1:
            cause = f"--block-size is {self._hint}, but" if self._hint else "not all rows fit the size, though"
            raise InputError(f"{cause} rows state a block_size of {min(self._stated)}; read each size by itself")
        return sizes.pop()

    def _shown(self) -> int:
        for size in (*self._stated, MOONCAKE_BLOCK_TOKENS):
            if self._least <= size <= self._most:
                return size
        powers = [2**power for power in range(28) if self._least <= 2**power <= self._most]
        if len(powers) == 1 or self._least == self._most:
            return powers[0] if powers else self._least
        if self._least > self._most >= MOONCAKE_BLOCK_TOKENS:  # no size fits, so the ids name only the prompts' starts
            return MOONCAKE_BLOCK_TOKENS
        raise InputError(
            "the prompts' lengths and their hash_ids do not show how many tokens a block has; set --block-size"
        )
