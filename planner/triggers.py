"""When to plan: soon after lasting drift or a new intent, and otherwise seldom."""

import math
from collections.abc import Callable, Hashable

from planner.plan import Trigger
from planner.twin.twin import Twin

LASTING_TICKS = 2
REVIEW_AFTER_S = 3.0  # for a new class's requests to show
REVIEW_FOR_S = 60.0
CALM_S = 60.0  # since the last change, before room to optimize is looked for
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 10.0, 300.0


class Triggers:
    def __init__(self, now: float) -> None:
        self._drifting_ticks = 0
        self._calm_from = now
        self._optimized_for: Hashable = None
        self.restated(now, "intent")

    def restated(self, now: float, cause: Trigger) -> None:
        """What is wanted has changed, so whatever was concluded before is void."""
        self._cause, self._restated_at = cause, now
        self._reviewed: frozenset[str] = frozenset()
        self._optimized_for = None
        self.succeeded(now)

    def succeeded(self, now: float) -> None:
        self._calm_from = self._resting_until = now
        self._backoff_s = FIRST_BACKOFF_S

    def failed(self, now: float) -> None:
        """No remedy was found, or one was rolled back: wait twice as long each time."""
        self._calm_from, self._resting_until = now, now + self._backoff_s
        self._backoff_s = min(2 * self._backoff_s, LONGEST_BACKOFF_S)

    def due(self, now: float, drifting: bool, with_goals: frozenset[str], twin: Callable[[], Twin]) -> Trigger | None:
        """Call once a second while nothing is in flight. `with_goals` are the classes that have objectives."""
        self._drifting_ticks = self._drifting_ticks + 1 if drifting else 0
        if now < self._resting_until:
            return None
        reviewing = REVIEW_AFTER_S <= now - self._restated_at < REVIEW_FOR_S
        if reviewing and (unreviewed := with_goals.intersection(twin().demands) - self._reviewed):
            self._reviewed |= unreviewed
            return self._cause
        if self._drifting_ticks >= LASTING_TICKS:
            self._drifting_ticks = 0
            return "drift"
        if not drifting and with_goals and now - self._calm_from >= CALM_S:
            self._calm_from = now
            if (load := _outline(twin())) not in (None, self._optimized_for):
                self._optimized_for = load
                return "optimize"
        return None


def _outline(twin: Twin) -> Hashable:
    """Coarse, so that steady load keeps it. None if no class would use more than it gets."""
    if not any(demand.clients for demand in twin.demands.values()):
        return None
    return frozenset(
        (name, *(round(math.log(size + 1, 4)) for size in (demand.clients, demand.rate, demand.typical.prompt_tokens)))
        for name, demand in twin.demands.items()
    )
