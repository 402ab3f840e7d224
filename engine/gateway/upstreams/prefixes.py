"""What the gateway believes each worker has cached."""

from collections import OrderedDict
from collections.abc import Sequence

from engine.knobs import BLOCK_TOKENS

MOST_INDEXED = 2**18  # blocks, for each worker


class PrefixIndex:
    """The prompts that were sent to one worker, as an LRU cache. A wrong belief costs only a miss."""

    def __init__(self) -> None:
        self.added = 0  # new blocks, ever
        self._ids: OrderedDict[int, None] = OrderedDict()

    def match(self, ids: Sequence[int]) -> int:
        """How many tokens at the start of the prompt are cached."""
        return BLOCK_TOKENS * next((count for count, each in enumerate(ids) if each not in self._ids), len(ids))

    def add(self, ids: Sequence[int], capacity: int) -> None:
        known = len(self._ids)
        for each in reversed(ids):
            self._ids[each] = None
            self._ids.move_to_end(each)
        self.added += len(self._ids) - known
        while len(self._ids) > min(capacity, MOST_INDEXED):
            self._ids.popitem(last=False)

    def discard(self, ids: Sequence[int]) -> None:
        for each in ids:
            self._ids.pop(each, None)
