"""A limit that all requests share, such as memory for bodies, divided so that nobody can shut another out.

The lowest priority may fill half of it and `critical` all, so a higher priority always finds room. Of that, a class may
take three quarters of what the other classes leave. A tenant may take three quarters of what the class's other tenants
leave. Nothing is ever taken back from a request.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from engine.gateway.admission.tenants import Caller
from engine.gateway.errors import shed

_HIGHEST_PRIORITY = 80
_LOWEST_FILL = 0.5
_OF_THE_REST = 0.75


class SharedCapacity:
    def __init__(self, size: int, unit: str) -> None:
        self.size, self._unit = size, unit
        self.used = 0
        self._by_class: Counter[str] = Counter()
        self._by_tenant: Counter[Caller] = Counter()

    @contextlib.contextmanager
    def holding(self, caller: Caller, priority: int, amount: int) -> Iterator[Callable[[int], None]]:
        """Raises a 429 if there is no room. So may the function that it yields, which raises the amount held."""
        held = 0

        def grow_to(total: int) -> None:
            nonlocal held
            if total > held:
                self._check(caller, priority, held, total - held)
                self._add(caller, total - held)
                held = total

        grow_to(amount)
        try:
            yield grow_to
        finally:
            self._add(caller, -held)

    def _check(self, caller: Caller, priority: int, held: int, more: int) -> None:
        """The only request of a class or a tenant may take all that is left."""
        name, of_class, of_tenant = caller.traffic_class, self._by_class[caller.traffic_class], self._by_tenant[caller]
        limit = self.size * (_LOWEST_FILL + (1 - _LOWEST_FILL) * min(priority / _HIGHEST_PRIORITY, 1))
        limit = (limit - (self.used - of_class)) * (_OF_THE_REST if of_class > held else 1)
        if of_class + more > limit:
            raise shed(f"class {name} has its share of the gateway's {self.size:,} {self._unit}")
        limit = (limit - (of_class - of_tenant)) * (_OF_THE_REST if of_tenant > held else 1)
        if of_tenant + more > limit:
            who = f"tenant {caller.tenant} of class {name}" if caller.tenant else f"class {name}"
            raise shed(f"{who} has its share of the gateway's {self.size:,} {self._unit}")

    def _add(self, caller: Caller, amount: int) -> None:
        self.used += amount
        self._by_class[caller.traffic_class] += amount
        self._by_tenant[caller] += amount
        if not self._by_tenant[caller]:
            del self._by_tenant[caller]
        if not self._by_class[caller.traffic_class]:
            del self._by_class[caller.traffic_class]
