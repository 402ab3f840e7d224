"""The slots of llama-server, whose caches keep the slices of a prompt.

Between two slices the slot looks idle, and the server may give it to whoever comes. With its cache in RAM, it then
restores the prompt by itself, but only for a request that names no slot. Without that cache, the gateway chooses the
slot of every request while any class has its prompts sliced.
"""

from dataclasses import dataclass, field
from itertools import takewhile


@dataclass(eq=False)
class Slot:
    number: int
    blocks: list[int] = field(default_factory=list)  # of the last prompt in it
    tokens: list[int] = field(default_factory=list)  # the same, if it was tokenized, and as far as it was computed


class SlotTable:
    def __init__(self, count: int) -> None:
        self._all = [Slot(number) for number in range(count)]
        self._free = list(self._all)  # the longest unused first

    def __len__(self) -> int:
        return len(self._all)

    def take(self, blocks: list[int]) -> Slot | None:
        """The one that spares the most, unless it would lose more than it spares; else the longest unused."""
        if not self._free:
            return None
        slot = max(self._free, key=lambda each: common(each.blocks, blocks))
        slot = slot if 2 * common(slot.blocks, blocks) > len(slot.blocks) else self._free[0]
        self._free.remove(slot)
        slot.blocks = blocks
        return slot

    def give_back(self, slot: Slot) -> None:
        if slot in self._all:
            self._free.append(slot)

    def forget(self) -> None:
        """The slots' contents are unknown: the server has chosen a slot itself, or was restarted."""
        for slot in self._free:
            slot.blocks, slot.tokens = [], []


def common(one: list[int], other: list[int]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
