"""The running sequences: who gets a slot and blocks, and who gives them up."""

from collections.abc import Callable

from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.kv.cache import BlockCache
from engine.kv.keys import blocks_for
from engine.kv.moves import Receive
from engine.kv.retention import Retention, Verdict
from engine.scheduler.class_queue import Lane
from engine.scheduler.sequence import Sequence


class Batch:
    def __init__(self, knobs: WorkerKnobs, cache: BlockCache, retention: Retention) -> None:
        self.knobs = knobs
        self.cache = cache
        self.retention = retention
        self.on_admitted: Callable[[Sequence], None] = lambda sequence: None  # for the first time
        self.on_ended: Callable[[str, list[bytes]], None] = lambda traffic_class, keys: None  # what it leaves cached
        self.lanes: dict[str, Lane] = {}
        self.preemptions = 0
        self.size = 0

    def lane(self, traffic_class: str) -> Lane:
        if traffic_class not in self.lanes:
            self.lanes[traffic_class] = Lane(self.knobs.of(traffic_class))
        return self.lanes[traffic_class]

    def admit(self, lane: Lane, for_floor: bool) -> bool:
        """Start the lane's first waiting sequence with blocks for all of its tokens, preempting if it may."""
        sequence = lane.waiting[0]
        on_floor = for_floor and len(lane.running) < lane.floor_slots(self.knobs.max_running)
        rivals = [
            other
            for other in self.lanes.values()
            if other.running and (other.knobs.priority < lane.knobs.priority or (on_floor and other is not lane))
        ]
        victims = self._victims(rivals)
        if self.size - len(victims) >= self.knobs.max_running:
            return False
        keys, blocks = sequence.reusable_keys(), blocks_for(len(sequence.tokens))
        limited = lane.running and lane.knobs.kv_limit_bytes is not None
        if limited and self.over_limit(sequence, self.cache.cost(keys, blocks) + len(lane.running)):
            return False

        def lacking() -> int:
            """One block is left for each running sequence, or its next token would undo this admission."""
            return self.cache.cost(keys, blocks) + self.size - self.cache.free_for(blocks)

        if lacking() > sum(len(victim.blocks) + 1 for victim in victims):
            return False
        while self.size >= self.knobs.max_running or lacking() > 0:
            if not victims:
                return False  # their blocks were shared
            self.preempt(victims.pop())
        sequence.blocks, sequence.published = self.cache.claim(keys, blocks, sequence.request.traffic_class)
        sequence.computed = sequence.published * BLOCK_TOKENS
        sequence.on_floor = on_floor
        cached = sequence.computed
        self._receive(sequence)
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed if sequence.reused else cached
            self.on_admitted(sequence)
        lane.running.append(lane.waiting.popleft())
        self.size += 1
        return True

    def grow(self, lane: Lane, sequence: Sequence) -> bool:
        """Find blocks for a running sequence's new tokens. False if it was itself preempted for want of them."""
        missing = blocks_for(len(sequence.tokens)) - len(sequence.blocks)
        if missing <= 0:
            return True
        while len(lane.running) > 1 and self.over_limit(sequence, missing):
            self.preempt(newest := lane.running[-1])
            if newest is sequence:
                return False
        while self.cache.free_for(len(sequence.blocks) + missing) < missing:
            victims = self._victims(list(self.lanes.values()))
            victim = victims[-1] if victims else sequence
            if not lane.protects(sequence) and self._lane_of(victim).knobs.priority > lane.knobs.priority:
                victim = sequence
            self.preempt(victim)
            if victim is sequence:
                return False
        sequence.blocks += self.cache.allocate(missing, sequence.request.traffic_class)
        return True

    def over_limit(self, sequence: Sequence, more: int) -> bool:
        """Whether its class's requests would hold more than the class may, with `more` blocks."""
        name, limit = sequence.request.traffic_class, self._lane_of(sequence).knobs.kv_limit_bytes
        return limit is not None and (self.cache.held[name] + more) * self.cache.block_bytes > limit

    def shrink(self) -> None:
        """Preempt down to the limits on running sequences."""
        for lane in self.lanes.values():
            while len(lane.running) > lane.knobs.max_running:
                self.preempt(lane.running[-1])
        while self.size > self.knobs.max_running:
            lanes = [lane for lane in self.lanes.values() if lane.running]
            self.preempt(min(lanes, key=lambda lane: (lane.knobs.priority, -len(lane.running))).running[-1])

    def preempt(self, sequence: Sequence) -> None:
        """Its full blocks stay in the prefix cache, and it is next in its class."""
        self._remove(sequence, Verdict(self.retention.worth(sequence.computed)))
        sequence.rewind()
        self._lane_of(sequence).waiting.appendleft(sequence)
        self.preemptions += 1

    def end(self, sequence: Sequence) -> None:
        name, verdict = sequence.request.traffic_class, Verdict()
        if sequence.blocks and not sequence.private:
            keys = sequence.chain.keys(sequence.tokens, 0, sequence.published)
            of_prompt = keys[: len(sequence.request.prompt) // BLOCK_TOKENS]
            verdict = self.retention.leave(of_prompt, sequence.computed, name, sequence.continues, self.cache.clock.now)
            self.on_ended(name, keys)
        self._remove(sequence, verdict)

    def publish(self, sequence: Sequence) -> None:
        """Offer the sequence's newly filled blocks to the prefix cache."""
        full = sequence.computed // BLOCK_TOKENS
        if full > sequence.published and not sequence.private:
            keys = sequence.chain.keys(sequence.tokens, sequence.published, full)
            for index, key in enumerate(keys, sequence.published):
                sequence.blocks[index] = self.cache.publish(sequence.blocks[index], key)
            sequence.published = full

    def _remove(self, sequence: Sequence, verdict: Verdict) -> None:
        lane = self._lane_of(sequence)
        (lane.running if sequence.blocks else lane.waiting).remove(sequence)
        self.size -= bool(sequence.blocks)
        self.cache.release(sequence.blocks, self.cache.use(sequence.request.traffic_class, *verdict))
        sequence.blocks = []

    def _receive(self, sequence: Sequence) -> None:
        received, sequence.received = sequence.received, None
        if received is None:
            return
        # If the prefix that the sender left out has been evicted since, there is a gap, and all of it is recomputed.
        usable = sequence.computed in received
        blocks = sequence.blocks[sequence.published : blocks_for(received.stop)] if usable else []
        self.cache.moves.append(Receive(sequence.id, sequence.published - received.start // BLOCK_TOKENS, blocks))
        if usable:
            sequence.computed = received.stop
            self.publish(sequence)

    def _lane_of(self, sequence: Sequence) -> Lane:
        return self.lanes[sequence.request.traffic_class]

    @staticmethod
    def _victims(lanes: list[Lane]) -> list[Sequence]:
        """The first to go is last: the lowest priority, then the class with the most slots, then the newest."""
        ranked = [
            (-lane.knobs.priority, place, sequence)
            for lane in lanes
            for place, sequence in enumerate(lane.running)
            if not lane.protects(sequence)
        ]
        return [sequence for _, _, sequence in sorted(ranked, key=lambda entry: entry[:2])]
