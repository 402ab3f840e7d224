"""Work that waits for a thread: the highest priority first, and in turns among its classes and their tenants."""

import heapq
import itertools
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Submitter(NamedTuple):
    """For whom the work is done."""

    priority: int
    traffic_class: str
    tenant: str


class WorkQueue(Generic[T]):
    """Of one client's items, that with the least `order` goes first, and else the oldest."""

    def __init__(self) -> None:
        # By priority, class and tenant. Whoever has had a turn moves to the end.
        self._waiting: dict[int, dict[str, dict[str, list[tuple[float, int, T]]]]] = {}
        self._arrivals = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def push(self, client: Submitter, item: T, order: float = 0) -> None:
        tenants = self._waiting.setdefault(client.priority, {}).setdefault(client.traffic_class, {})
        heapq.heappush(tenants.setdefault(client.tenant, []), (order, next(self._arrivals), item))

    def first(self) -> T:
        tenants = next(iter(self._waiting[max(self._waiting)].values()))
        return next(iter(tenants.values()))[0][2]

    def pop(self) -> T:
        classes = self._waiting[priority := max(self._waiting)]
        tenants = classes.pop(traffic_class := next(iter(classes)))
        items = tenants.pop(tenant := next(iter(tenants)))
        _, _, item = heapq.heappop(items)
        if items:
            tenants[tenant] = items
        if tenants:
            classes[traffic_class] = tenants
        if not classes:
            del self._waiting[priority]
        return item
