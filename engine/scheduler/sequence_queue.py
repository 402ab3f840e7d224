"""The waiting and the running sequences of one class."""

import math
from collections.abc import Container

from engine.knobs import BLOCK_TOKENS, ClassKnobs
from engine.scheduler.class_queue import ClassQueue
from engine.scheduler.sequence import Sequence


class SequenceQueue(ClassQueue[Sequence]):
    def __init__(self, knobs: ClassKnobs) -> None:
        super().__init__(knobs)
        self.running: list[Sequence] = []  # oldest first
        self.held = False  # admits nothing for now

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
    def prefilling(self) -> list[Sequence]:
        return [sequence for sequence in self.running if not sequence.decoding]

    @property
    def below_min_share(self) -> bool:
        """Less than a block of credit would not outlast a preemption, so it does not count."""
        return self.credit >= BLOCK_TOKENS

    def next_prefill(self, served: Container[Sequence], may_admit: bool) -> Sequence | None:
        """Of the sequences that this step has not served yet. It may still be waiting."""
        sequences = [sequence for sequence in self.prefilling if sequence not in served]
        if may_admit and self.can_admit and (first := self.waiting.first()):
            sequences.append(first)
        return min(sequences, key=lambda each: self.waiting.order(each, is_waiting=not each.blocks), default=None)

    def outranks(self, other: "SequenceQueue") -> bool:
        """Whether it may preempt the other class: by priority, or by a deadline where the other has none."""
        if self.knobs.priority == other.knobs.priority:
            return self.is_urgent and not (self.has_time or other.knobs.has_deadlines)
        return self.knobs.priority > other.knobs.priority

    @property
    def is_borrowing(self) -> bool:
        return any(sequence.for_min_share and not sequence.decoding for sequence in self.running)

    def min_share_slots(self, slots: int) -> int:
        return math.ceil(self.knobs.floor * slots)

    def protects(self, sequence: Sequence) -> bool:
        """A slot taken for the minimum share outlasts its prefill, or two classes would only preempt each other."""
        return sequence.for_min_share and not (sequence.decoding and self.over_min_share)
