"""When the probation of a change of roles begins to count."""

from collections import deque

from engine.reports import GatewayReport
from planner.plan import Plan

LOOK_BACK_TICKS = 5


class Settling:
    """Requests pile up while a worker loads its model. Those behind that backlog say nothing of the new roles."""

    def __init__(self) -> None:
        self._plan: int | None = None
        self._queued: deque[int] = deque(maxlen=LOOK_BACK_TICKS + 1)
        self._settled = True

    def goes_on(self, plan: Plan, starting: bool, gateway: GatewayReport | None) -> bool:
        """Once a tick. It does while the queue shrinks, which it cannot do for ever."""
        if starting or plan.id != self._plan:
            self._plan, self._settled = plan.id, all(change.knob != "role" for change in plan.changes)
            self._queued.clear()
        if not (starting or self._settled):
            self._queued.append(sum(each.last_token_at is None for each in gateway.in_flight) if gateway else 0)
            self._settled = len(self._queued) > LOOK_BACK_TICKS and self._queued[-1] >= self._queued[0]
        return not self._settled
