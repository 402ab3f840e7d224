"""The waiting requests of one class, in an order that is fair among its tenants.

Each tenant has a counter of the tokens that it was served, and the tenant with the least goes next. A tenant that
begins to wait starts at the others' level, so idleness earns nothing. A request with no tenant counts as its own.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

OUTPUT_WEIGHT = 2  # of an output token, against a prompt token
LATE_SHARE = 0.1  # of the class's prefill, for requests that have missed their deadline
_LATE_TURN_TOKENS = 64


def flow_name(fairness_id: str, request_id: str) -> str:
    return f"tenant {fairness_id}" if fairness_id else f"request {request_id}"


class Queued:
    """What a queue needs to know of a request."""

    traffic_class: str
    flow_name: str  # its tenant, or else the client's request that it is a choice of
    arrived_at: float
    max_output: int
    late = False  # it can no longer get its first token in time
    handicap = 0.0  # later requests may overtake it by so many tokens
    handicap_ends = math.inf  # once its class has done so much work
    place = 0.0  # in its class's order, once it has left the queue

    @property
    def prefill(self) -> tuple[int, int]:
        """The prompt tokens that are still to be computed, and those before them."""
        raise NotImplementedError


Entry = TypeVar("Entry", bound=Queued)


@dataclass(eq=False)
class TenantQueue(Generic[Entry]):
    served: float = 0.0
    waiting: deque[Entry] = field(default_factory=deque)
    late: deque[Entry] = field(default_factory=deque)
    members: int = 0  # that wait or run


class FairQueue(Generic[Entry]):
    """A request is a member from `add` to `leave`, so an idle tenant takes no memory."""

    def __init__(self) -> None:
        self._flows: dict[str, TenantQueue[Entry]] = {}
        self._backlogged: dict[TenantQueue[Entry], None] = {}
        self._with_late: dict[TenantQueue[Entry], None] = {}
        self._work = 0
        self._level = 0.0  # at which a flow begins to wait
        self._late_credit = 0.0
        self.late_members = 0
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Entry]:
        for flow in self._backlogged:
            yield from flow.waiting
        for flow in self._with_late:
            yield from flow.late

    def add(self, entry: Entry) -> None:
        flow = self._flows.setdefault(entry.flow_name, TenantQueue())
        flow.members += 1
        if not flow.waiting:
            flow.served = max(flow.served, self._level)
        entry.handicap_ends = self._work + entry.handicap
        flow.waiting.append(entry)
        self._backlogged[flow] = None
        self._size += 1

    def put_back(self, entry: Entry, is_first: bool) -> None:
        """A member that had left the queue waits again: ahead of its flow or, if `is_first`, of all flows."""
        entry.handicap, entry.handicap_ends = -math.inf if is_first else 0, math.inf
        flow = self._flows[entry.flow_name]
        self._size += 1
        if entry.late:
            flow.late.appendleft(entry)
            self._with_late[flow] = None
            return
        flow.waiting.appendleft(entry)
        self._backlogged[flow] = None

    def first(self) -> Entry | None:
        if self._with_late and (self._late_turn or not self._backlogged):
            return min(self._with_late, key=lambda flow: flow.served).late[0]
        if not self._backlogged:
            return None
        return min(self._backlogged, key=lambda flow: flow.served + self._handicap(flow.waiting[0])).waiting[0]

    def order(self, entry: Entry, is_waiting: bool) -> tuple[bool, float]:
        """The least goes first. It compares a waiting request with those whose prefill has begun."""
        place = self._flows[entry.flow_name].served if is_waiting else entry.place
        return entry.late != self._late_turn, place + self._handicap(entry)

    def take(self, entry: Entry) -> None:
        """The entry stops waiting, and stays a member."""
        flow = self._flows[entry.flow_name]
        if not entry.late and entry.handicap >= 0:
            self._level = max(self._level, flow.served)
        entry.place, entry.handicap = flow.served, max(entry.handicap, 0)
        self._unlist(entry)

    def leave(self, entry: Entry, is_waiting: bool) -> None:
        if is_waiting:
            self._unlist(entry)
        flow = self._flows[entry.flow_name]
        flow.members -= 1
        if not flow.members:
            del self._flows[entry.flow_name]
        self.late_members -= entry.late
        if not self.late_members:
            self._late_credit = 0

    def give_up(self, entry: Entry, is_waiting: bool) -> None:
        """The entry goes behind all that can still make their deadline."""
        if is_waiting:
            self._unlist(entry)
            flow = self._flows[entry.flow_name]
            flow.late.append(entry)
            self._with_late[flow] = None
            self._size += 1
        entry.late = True
        self.late_members += 1

    def charge_prefill(self, entry: Entry, tokens: int) -> None:
        self._charge(entry, tokens)
        if entry.late:
            self._late_credit -= tokens if self._late_turn else 0
        elif self.late_members:
            self._late_credit = min(self._late_credit + LATE_SHARE * tokens, max(tokens, _LATE_TURN_TOKENS))

    def charge_output(self, entry: Entry, tokens: int) -> None:
        self._charge(entry, OUTPUT_WEIGHT * tokens)

    @property
    def _late_turn(self) -> bool:
        return self._late_credit >= _LATE_TURN_TOKENS

    def _handicap(self, entry: Entry) -> float:
        return entry.handicap if self._work < entry.handicap_ends else 0

    def _charge(self, entry: Entry, work: int) -> None:
        self._work += work
        self._flows[entry.flow_name].served += work
        self._level += work / len(self._flows)

    def _unlist(self, entry: Entry) -> None:
        flow = self._flows[entry.flow_name]
        entries, flows = (flow.late, self._with_late) if entry.late else (flow.waiting, self._backlogged)
        entries.remove(entry)
        self._size -= 1
        if not entries:
            del flows[flow]
