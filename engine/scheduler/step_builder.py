"""The policy that fills one step's token budget: decode, then floors that are due, then prefill by priority."""

from engine.knobs import BLOCK_TOKENS
from engine.kv.keys import blocks_for
from engine.model.span import Span
from engine.scheduler.batch import Batch
from engine.scheduler.class_queue import Lane
from engine.scheduler.sequence import Sequence

_LEAST_MEMORY = 2048  # tokens of work over which shares are judged
_MEMORY_STEPS = 4
_PAUSES_IN_A_STEP = 32  # steps without prefill that cost about as much as one full step


class Filling:
    """Lives for one step."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._budget = batch.knobs.token_budget
        self._memory = max(_LEAST_MEMORY, _MEMORY_STEPS * self._budget)
        self._lanes = sorted(batch.lanes.values(), key=lambda lane: (-lane.knobs.priority, lane.recent))
        self._creditors = [lane for lane in self._lanes if lane.owed and lane.has_demand]
        self._spans: dict[Sequence, Span] = {}
        self._left = self._budget
        self._prefilled: list[Lane] = []
        self._paused_for: list[Lane] = []
        self._preemptions = batch.preemptions

    def fill(self) -> dict[Sequence, Span]:
        wanting = [lane for lane in self._lanes if lane.wants_prefill]
        reserve = self._prefill_reserve(wanting)
        self._decode(reserve)
        if wanting and not (self._creditors and (self._overtake(wanting[0]) or self._pay_floors(wanting))):
            self._prefill_by_priority(wanting)
        if reserve:
            self._decode(0)
        if self._batch.knobs.speculation and not self._prefilled:
            self._draft()
        self._account()
        return self._spans

    def _prefill_reserve(self, wanting: list[Lane]) -> int:
        """Decode comes first, but may not take the whole budget from a higher class or from a floor."""
        if wanting and self._batch.size > self._budget // 2:
            top = wanting[0].knobs.priority
            if self._creditors or any(lane.running and lane.knobs.priority < top for lane in self._lanes):
                return self._budget // 2
        return 0

    def _decode(self, reserve: int) -> None:
        for lane in self._creditors + self._lanes:
            for sequence in lane.running[:]:
                if self._left <= reserve:
                    return
                if sequence.decoding and sequence not in self._spans:
                    grown = self._batch.grow(lane, sequence)
                    self._drop_preempted()
                    if grown:
                        self._add(sequence, self._left - reserve)

    def _overtake(self, first: Lane) -> bool:
        """A debt is for the class that takes the most work to pay. A more urgent one goes ahead, alone."""
        overdue = any(lane.credit >= self._memory / 2 for lane in self._creditors)
        if not overdue and first.recent < max(lane.recent for lane in self._lanes):
            self._prefill(first, self._left, first.owed)
        return bool(self._prefilled)

    def _pay_floors(self, wanting: list[Lane]) -> bool:
        """True if other prefill must pause: a class that only decodes can be paid in no way but short steps."""
        for lane in self._creditors:
            if lane in wanting:
                outranked = lane.knobs.priority < wanting[0].knobs.priority
                self._prefill(lane, int(lane.credit) if outranked else self._left, for_floor=True)
            if lane not in self._prefilled and any(sequence in self._spans for sequence in lane.running):
                self._paused_for.append(lane)
        return bool(self._paused_for)

    def _prefill_by_priority(self, wanting: list[Lane]) -> None:
        for lane in wanting:
            if any(other.knobs.priority > lane.knobs.priority for other in self._prefilled):
                return
            if lane not in self._prefilled:
                self._prefill(lane, self._left, for_floor=False)

    def _prefill(self, lane: Lane, most: int, for_floor: bool) -> None:
        allowed = left = min(most, self._chunk(lane), self._left)
        for sequence in lane.running:
            if left and not sequence.decoding:
                left -= self._add(sequence, left)
        while left and lane.can_admit:
            admitted = self._batch.admit(lane, for_floor)
            self._drop_preempted()
            if not admitted:
                break
            left -= self._add(lane.running[-1], left)
        if left < allowed:
            self._prefilled.append(lane)

    def _chunk(self, lane: Lane) -> int:
        """The reflex against a busy neighbour or a long context, which would make the same chunk take longer."""
        if lane.knobs.step_s is None:
            return lane.knobs.chunk
        position = next((sequence.computed for sequence in lane.running if not sequence.decoding), 0)
        fitting = self._batch.retention.cost.tokens(position, lane.knobs.step_s) - (self._budget - self._left)
        # A step of less than a block would teach the cost nothing, so the chunk could never grow again.
        return min(lane.knobs.chunk, max(fitting, 0 if self._prefilled else BLOCK_TOKENS))

    def _draft(self) -> None:
        """Drafts take only what is left over, of the budget and of the blocks. A grammar has its forced tokens."""
        cache = self._batch.cache
        for sequence, span in self._spans.items():
            tokens = sequence.tokens
            most = min(self._batch.knobs.speculation, self._left, sequence.most_tokens - len(tokens) - 1)
            if most <= 0 or not span.logits or sequence.request.sampling.grammar is not None:
                continue
            draft = sequence.drafter.draft(tokens, most)
            missing = max(0, blocks_for(len(tokens) + len(draft)) - len(sequence.blocks))
            fits = not missing or (missing <= cache.free and not self._batch.over_limit(sequence, missing))
            if draft and fits:
                sequence.blocks += cache.allocate(missing, sequence.request.traffic_class)
                self._spans[sequence] = Span(span.tokens + draft, span.cached, sequence.blocks, 1 + len(draft))
                self._left -= len(draft)

    def _add(self, sequence: Sequence, most: int) -> int:
        start = sequence.computed
        tokens = sequence.tokens[start : start + most]
        samples = len(tokens) == sequence.pending and not sequence.prefill_only
        self._spans[sequence] = Span(tokens, start, sequence.blocks, int(samples))
        self._left -= len(tokens)
        return len(tokens)

    def _drop_preempted(self) -> None:
        if self._preemptions != self._batch.preemptions:
            self._preemptions = self._batch.preemptions
            for sequence in [sequence for sequence in self._spans if not sequence.blocks]:
                self._left += len(self._spans.pop(sequence).tokens)

    def _account(self) -> None:
        total = self._budget - self._left
        pause = max(BLOCK_TOKENS, self._budget // _PAUSES_IN_A_STEP)
        for lane in self._lanes:
            spans = [self._spans[sequence] for sequence in lane.running if sequence in self._spans]
            work = sum(len(span.tokens) for span in spans)
            if lane in self._paused_for:
                work = max(work, pause)
            deprived = bool(self._prefilled) or lane.can_admit or len(spans) < len(lane.running)
            lane.account(work, max(total, work), self._memory, deprived)
