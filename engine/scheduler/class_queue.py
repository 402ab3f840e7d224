"""One class's queue, and the account by which it gets its floor. Work is counted in tokens."""

import math
from collections import deque

from engine.knobs import BLOCK_TOKENS, ClassKnobs
from engine.scheduler.sequence import Sequence


class Lane:
    def __init__(self, knobs: ClassKnobs) -> None:
        self.knobs = knobs
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []  # oldest first
        self.held = False  # admits nothing for now
        self.recent = 0.0  # its work, fading as the engine does more
        self.credit = 0.0  # work that it is owed; below zero, work that it had beyond its floor
        self.sated = False  # so far beyond its floor that more is not remembered

    @property
    def can_admit(self) -> bool:
        return bool(self.waiting) and not self.held and len(self.running) < self.knobs.max_running

    @property
    def wants_prefill(self) -> bool:
        return self.can_admit or not all(sequence.decoding for sequence in self.running)

    @property
    def has_demand(self) -> bool:
        return bool(self.running) or self.can_admit

    @property
    def owed(self) -> bool:
        """Less than a block is not worth a change of course, and would not outlast a preemption."""
        return self.credit >= BLOCK_TOKENS

    def floor_slots(self, slots: int) -> int:
        return math.ceil(self.knobs.floor * slots)

    def protects(self, sequence: Sequence) -> bool:
        """A slot that the floor won is kept for a while, or the two classes would only preempt each other."""
        return sequence.on_floor and not self.sated

    def account(self, work: int, total: int, memory: int, deprived: bool) -> None:
        """Book a step of `total` work. Debts and surpluses reach back over `memory` of the engine's work at most."""
        self.recent = self.recent * memory / (memory + total) + work
        credit = self.credit + self.knobs.floor * total - work
        most = (memory / 2 if deprived else max(self.credit, 0)) if self.has_demand else 0
        least = -self.knobs.floor * memory
        self.credit = max(least, min(credit, most))
        self.sated = credit <= least
