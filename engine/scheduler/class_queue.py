"""The queue of one class, and the policy by which classes take turns.

A higher priority goes first. Among equals, the class that has had the least work lately goes first. A class that falls
below its minimum share goes ahead of both. Embedded workers and the queue before an external worker both follow this.
"""

from collections import deque
from typing import Generic, TypeVar

from engine.knobs import ClassKnobs

Entry = TypeVar("Entry")
_LEAST_HORIZON = 2048
_HORIZON_STEPS = 4


def share_horizon(step_tokens: int) -> int:
    """Over how many tokens of work shares are judged, where one step may have `step_tokens`."""
    return max(_LEAST_HORIZON, _HORIZON_STEPS * step_tokens)


class ClassQueue(Generic[Entry]):
    """Work is counted in tokens."""

    def __init__(self, knobs: ClassKnobs) -> None:
        self.knobs = knobs
        self.waiting: deque[Entry] = deque()
        self.recent_work = 0.0  # fades as the worker does more
        self.credit = 0.0  # work that it lacks of its minimum share; below zero, work that it had beyond that share
        self.over_min_share = False  # so far that more is not remembered

    @property
    def has_demand(self) -> bool:
        return bool(self.waiting)

    @property
    def rank(self) -> tuple[int, float]:
        """The least goes first."""
        return -self.knobs.priority, self.recent_work

    def account(self, work: int, total: int, horizon: int, deprived: bool) -> None:
        """Book `total` work of the worker, of which `work` was this class's. Only a `deprived` class earns credit."""
        self.recent_work = self.recent_work * horizon / (horizon + total) + work
        credit = self.credit + self.knobs.floor * total - work
        most = (horizon / 2 if deprived else max(self.credit, 0)) if self.has_demand else 0
        least = -self.knobs.floor * horizon
        self.credit = max(least, min(credit, most))
        self.over_min_share = credit <= least
