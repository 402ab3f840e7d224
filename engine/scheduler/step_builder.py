"""Fills one step's token budget: decode, then classes below their minimum share, then prefill by priority."""

from engine.knobs import BLOCK_TOKENS
from engine.kv.keys import blocks_for
from engine.scheduler.batch import Batch
from engine.scheduler.class_queue import share_horizon
from engine.scheduler.sequence import Sequence
from engine.scheduler.sequence_queue import SequenceQueue
from engine.span import Span

_PAUSES_IN_A_STEP = 32  # steps without prefill that cost about as much as one full step


class StepBuilder:
    """Lives for one step."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._budget = batch.knobs.token_budget
        self._horizon = share_horizon(self._budget)
        self._queues = sorted(batch.queues.values(), key=lambda queue: queue.rank)
        self._below_min_share = [queue for queue in self._queues if queue.below_min_share and queue.has_demand]
        self._spans: dict[Sequence, Span] = {}
        self._left = self._budget
        self._prefilled: list[SequenceQueue] = []
        self._paused_for: list[SequenceQueue] = []
        self._preemptions = batch.preemptions

    def build(self) -> dict[Sequence, Span]:
        wanting = [queue for queue in self._queues if queue.wants_prefill]
        reserve = self._prefill_reserve(wanting)
        self._decode(reserve)
        if wanting and not (
            self._below_min_share and (self._overtake(wanting[0]) or self._restore_min_shares(wanting))
        ):
            self._prefill_by_priority(wanting)
        if reserve:
            self._decode(0)
        if self._batch.knobs.speculation and not self._prefilled:
            self._draft()
        self._account()
        return self._spans

    def _prefill_reserve(self, wanting: list[SequenceQueue]) -> int:
        """Decode comes first, but may not take the whole budget from a higher class or from a minimum share."""
        if wanting and self._batch.size > self._budget // 2:
            top = wanting[0].knobs.priority
            if self._below_min_share or any(queue.running and queue.knobs.priority < top for queue in self._queues):
                return self._budget // 2
        return 0

    def _decode(self, reserve: int) -> None:
        for queue in self._below_min_share + self._queues:
            for sequence in queue.running[:]:
                if self._left <= reserve:
                    return
                if sequence.decoding and sequence not in self._spans:
                    grown = self._batch.grow(queue, sequence)
                    self._drop_preempted()
                    if grown:
                        self._add(sequence, self._left - reserve)

    def _overtake(self, first: SequenceQueue) -> bool:
        """Minimum shares are taken from the class that has used the most. A more urgent class goes ahead, alone."""
        overdue = any(queue.credit >= self._horizon / 2 for queue in self._below_min_share)
        if not overdue and first.recent_work < max(queue.recent_work for queue in self._queues):
            self._prefill(first, self._left, first.below_min_share)
        return bool(self._prefilled)

    def _restore_min_shares(self, wanting: list[SequenceQueue]) -> bool:
        """True if other prefill must pause: only short steps can speed up a class that has nothing but decode."""
        for queue in self._below_min_share:
            if queue in wanting:
                outranked = queue.knobs.priority < wanting[0].knobs.priority
                self._prefill(queue, int(queue.credit) if outranked else self._left, for_min_share=True)
            if queue not in self._prefilled and any(sequence in self._spans for sequence in queue.running):
                self._paused_for.append(queue)
        return bool(self._paused_for)

    def _prefill_by_priority(self, wanting: list[SequenceQueue]) -> None:
        for queue in wanting:
            if any(other.knobs.priority > queue.knobs.priority for other in self._prefilled):
                return
            if queue not in self._prefilled:
                self._prefill(queue, self._left, for_min_share=False)

    def _prefill(self, queue: SequenceQueue, most: int, for_min_share: bool) -> None:
        allowed = left = min(most, self._chunk(queue), self._left)
        for sequence in queue.running:
            if left and not sequence.decoding:
                left -= self._add(sequence, left)
        while left and queue.can_admit:
            admitted = self._batch.admit(queue, for_min_share)
            self._drop_preempted()
            if not admitted:
                break
            left -= self._add(queue.running[-1], left)
        if left < allowed:
            self._prefilled.append(queue)

    def _chunk(self, queue: SequenceQueue) -> int:
        """A busy neighbour or a long context makes the same chunk take longer, so the chunk shrinks."""
        if queue.knobs.step_s is None:
            return queue.knobs.chunk
        position = next((sequence.computed for sequence in queue.running if not sequence.decoding), 0)
        fitting = self._batch.retention.cost.tokens(position, queue.knobs.step_s) - (self._budget - self._left)
        # A step of less than a block would teach the cost nothing, so the chunk could never grow again.
        return min(queue.knobs.chunk, max(fitting, 0 if self._prefilled else BLOCK_TOKENS))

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
        for queue in self._queues:
            spans = [self._spans[sequence] for sequence in queue.running if sequence in self._spans]
            work = sum(len(span.tokens) for span in spans)
            if queue in self._paused_for:
                work = max(work, pause)
            deprived = bool(self._prefilled) or queue.can_admit or len(spans) < len(queue.running)
            queue.account(work, max(total, work), self._horizon, deprived)
