"""Lets the host prepare the next step while a GPU still runs this one.

The scheduler is told a stand-in for each token that is not known yet. The next step takes the real one from the
device, and the host fills it in before anything reads it. A sequence that turns out to have stopped has then run
one token too many, which is dropped.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from engine.knobs import WorkerKnobs
from engine.model.span import Span, stand_in
from engine.sampling.sampler import Drawn, Picked, reads_output
from engine.scheduler.sequence import Sequence
from engine.scheduler.step import Step


class Flight(NamedTuple):
    """A step that is recorded with stand-ins."""

    step: Step
    drawn: Drawn
    started: float
    owed: dict[str, int]  # the requests that still want its news, and their places in the step

    def resolve(self, picks: list[Picked]) -> Iterator[tuple[Sequence, Span, Picked]]:
        """Put the real tokens in the place of their stand-ins."""
        for index in self.owed.values():
            sequence, picked = self.step.sequences[index], picks[index]
            if picked.tokens:
                sequence.tokens.pop()
                sequence.extend(picked.tokens)
            yield sequence, self.step.spans[index], picked


def may_fly(step: Step, knobs: WorkerKnobs) -> bool:
    """Drafts, penalties and schemas need the real tokens, and KV to be sent must be read before the next step."""
    return not knobs.speculation and not any(
        sequence.prefill_only or reads_output(sequence.request.sampling) for sequence in step.sequences
    )


def stand_ins(step: Step) -> list[list[int]]:
    ends = accumulate(span.logits for span in step.spans)
    return [[stand_in(end - 1)] if span.logits else [] for span, end in zip(step.spans, ends, strict=True)]
