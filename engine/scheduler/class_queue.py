"""The queue of one class, and the policy by which classes take turns.

A higher priority goes first. Among equals, the earliest deadline goes first, and then the class that has had the least
work lately. A class that falls below its minimum share goes ahead of all. Embedded workers, the queue before an
external worker and the twin all follow this.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Generic, TypeVar

from engine.knobs import ClassKnobs
from engine.scheduler.deadlines import Deadlines
from engine.scheduler.fair_queue import Entry, FairQueue

_LEAST_HORIZON = 2048
_HORIZON_STEPS = 4
_LONG_PROMPT = 128
_AMPLE = 4  # times the time that a class's waiting prompts need


def share_horizon(step_tokens: int) -> int:
    """Over how many tokens of work shares are judged, where one step may have `step_tokens`."""
    return max(_LEAST_HORIZON, _HORIZON_STEPS * step_tokens)


class ClassQueue(Generic[Entry]):
    """Work is counted in tokens."""

    def __init__(self, knobs: ClassKnobs) -> None:
        self.knobs = knobs
        self.waiting: FairQueue[Entry] = FairQueue()
        self.recent_work = 0.0  # fades as the worker does more
        self.credit = 0.0  # work that it lacks of its minimum share; below zero, work that it had beyond that share
        self.over_min_share = False  # so far that more is not remembered
        self.due_at = math.inf  # the deadline by which it goes ahead of its equals
        self.has_time = True  # it can make its deadlines at a slower pace

    @property
    def has_demand(self) -> bool:
        return bool(self.waiting)

    @property
    def prefilling(self) -> list[Entry]:
        """The requests that have left the queue, and still await their first token."""
        raise NotImplementedError

    @property
    def is_borrowing(self) -> bool:
        """Whether it runs work that higher classes cannot preempt. All of that counts against its later share."""
        return False

    @property
    def is_urgent(self) -> bool:
        return self.due_at < math.inf

    @property
    def rank(self) -> tuple[int, float, float]:
        """The least goes first."""
        return -self.knobs.priority, self.due_at, self.recent_work

    def add(self, entry: Entry) -> None:
        """With no deadline to keep, a long prompt lets shorter ones pass, for as much work as it needs itself."""
        if not self.knobs.has_deadlines:
            entry.handicap = max(entry.prefill[0] - _LONG_PROMPT, 0)
        self.waiting.add(entry)

    def review(self, deadlines: Deadlines) -> None:
        """Give up on the requests that can no longer make it, and find the earliest deadline of the others."""
        self.due_at, self.has_time = math.inf, True
        if not (self.knobs.ttft_s or self.knobs.e2e_s):
            return
        for entry in self.prefilling:
            if not entry.late and deadlines.is_late(entry, self.knobs):
                self.waiting.give_up(entry, is_waiting=False)
        while (first := self.waiting.first()) and not first.late and deadlines.is_late(first, self.knobs):
            self.waiting.give_up(first, is_waiting=True)
        on_time = [entry for entry in (*self.prefilling, first) if entry and not entry.late]
        if on_time:
            earliest = min(on_time, key=lambda entry: deadlines.first_token_at(entry, self.knobs))
            self.due_at = deadlines.first_token_at(earliest, self.knobs)
            longest_s = max(deadlines.predictor.prefill_s(*entry.prefill) for entry in on_time)
            needed_s = longest_s * (len(self.prefilling) + len(self.waiting))
            slack_s = self.due_at - deadlines.now
            self.has_time = slack_s > max(_AMPLE * needed_s, deadlines.now - earliest.arrived_at)

    def account(self, work: int, total: int, horizon: int, deprived: bool) -> None:
        """Book `total` work of the worker, of which `work` was this class's. Only a `deprived` class earns credit."""
        self.recent_work = self.recent_work * horizon / (horizon + total) + work
        before = self.credit
        credit = before + self.knobs.floor * total - work
        most = (horizon / 2 if deprived else max(self.credit, 0)) if self.has_demand else 0
        least = -self.knobs.floor * horizon
        self.credit = min(credit, most)
        if not self.is_borrowing:
            self.credit = max(self.credit, min(least, before))
        self.over_min_share = credit <= least


Queue = TypeVar("Queue", bound=ClassQueue)  # type: ignore[type-arg]


def in_order(queues: Iterable[Queue], deadlines: Deadlines) -> list[Queue]:
    """Of classes that want prefill, the first to be served comes first.

    A deadline is no way to more than an equal share. A class that has had more than its equals goes ahead of them only
    while it needs to, and not once it is overloaded.
    """
    equals: defaultdict[int, list[Queue]] = defaultdict(list)
    for queue in queues:
        queue.review(deadlines)
        equals[queue.knobs.priority].append(queue)
    for peers in equals.values():
        if len(peers) > 1:
            equal_share = fmean(queue.recent_work for queue in peers)
            for queue in peers:
                if queue.recent_work > equal_share and (queue.has_time or queue.waiting.late_members):
                    queue.due_at = math.inf
    return sorted((queue for peers in equals.values() for queue in peers), key=lambda queue: queue.rank)
