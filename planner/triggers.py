"""When to plan: soon after lasting drift or a new intent, and otherwise seldom."""

import math
from collections.abc import Hashable, Set

from planner.plan import Trigger
from planner.twin.twin import Twin

LASTING_TICKS = 2
REVIEW_AFTER_S = 3.0  # for a new class's requests to show
REVIEW_FOR_S = 8.0  # traffic that starts later is a change of the world, not of the intents
CALM_S = 60.0  # since the last change, before room to optimize is looked for
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 10.0, 300.0


class Triggers:
    def __init__(self, now: float) -> None:
        self._drifting_ticks = 0
        self.restated(now, "intent")

    def restated(self, now: float, cause: Trigger) -> None:
        """What is wanted has changed, so whatever was concluded before is void."""
        self._cause, self._restated_at = cause, now
        self._reviewed: set[str] = set()
        self._optimized_for: Hashable = None
        self.succeeded(now)

    def succeeded(self, now: float) -> None:
        self._calm_from = self._resting_until = now
        self._backoff_s = FIRST_BACKOFF_S
        self._planned_for: set[str] = set()

    def failed(self, now: float) -> None:
        """No remedy was found, or one was rolled back: wait twice as long each time."""
        self._calm_from, self._resting_until = now, now + self._backoff_s
        self._backoff_s = min(2 * self._backoff_s, LONGEST_BACKOFF_S)

    def due(self, now: float, drifting: Set[str], with_goals: Set[str], twin: Twin) -> Trigger | None:
        """Call once a second while nothing is in flight.

        `drifting` names what is wrong now, and `with_goals` the classes that have objectives.
        """
        self._drifting_ticks = self._drifting_ticks + 1 if drifting else 0
        self._calm_from = now if drifting else self._calm_from
        if now < self._resting_until and drifting <= self._planned_for:  # new trouble does not wait for the old
            return None
        unreviewed = (with_goals & twin.demands.keys()) - self._reviewed
        if unreviewed and REVIEW_AFTER_S <= now - self._restated_at < REVIEW_FOR_S:
            self._reviewed |= unreviewed
            self._planned_for |= drifting
            return self._cause
        if self._drifting_ticks >= LASTING_TICKS:
            self._drifting_ticks = 0
            self._planned_for |= drifting
            return "drift"
        if not drifting and with_goals and now - self._calm_from >= CALM_S:
            self.succeeded(now)
            if (load := _outline(twin)) not in (None, self._optimized_for):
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
