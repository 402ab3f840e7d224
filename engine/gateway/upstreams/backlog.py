"""How far behind a model's own workers are for each class. That decides when a request goes to overflow."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Waiter(NamedTuple):
    arrived_at: float
    prefill_s: float  # its estimated part of the pool's time
    is_waiting: Callable[[], bool]


class Backlog:
    """Each class goes by its own requests, so a flood that it overtakes does not send it away."""

    def __init__(self) -> None:
        self._waiters: defaultdict[str, dict[object, Waiter]] = defaultdict(dict)

    @contextlib.contextmanager
    def holding(self, traffic_class: str, waiter: Waiter) -> Iterator[None]:
        own, key = self._waiters[traffic_class], object()
        own[key] = waiter
        try:
            yield
        finally:
            del own[key]
            if not own:
                del self._waiters[traffic_class]

    def wait_s(self, traffic_class: str, now: float) -> float:
        """How long the oldest has waited for a first token, or the prefill of all that wait, if that is more."""
        waiting = [each for each in self._waiters.get(traffic_class, {}).values() if each.is_waiting()]
        return max([sum(each.prefill_s for each in waiting), *(now - each.arrived_at for each in waiting)])
