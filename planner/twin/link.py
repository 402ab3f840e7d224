"""KV transfers on a virtual link: each class sends one at a time, at the rate that the queueing model gives it."""

import math
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass

from enforcers.link.policy import LinkPolicy
from engine.knobs import DEFAULT_CLASS
from planner.twin.link_rates import delay_s, shares
from planner.twin.workload import LinkLoad

LOOPBACK_BIT_S = 8e9
ROUND_TRIPS = 2  # the offer, and the acknowledgement


@dataclass
class _Transfer:
    request_id: str
    bits: float


class VirtualLink:
    def __init__(self, policy: LinkPolicy | None, load: LinkLoad, serving: Collection[str]) -> None:
        self._queues: defaultdict[str, deque[_Transfer]] = defaultdict(deque)
        self._now = 0.0
        self.reshape(policy, load, serving)

    def reshape(self, policy: LinkPolicy | None, load: LinkLoad, serving: Collection[str]) -> None:
        """Transfers that are under way go on at their new rates."""
        self._policy, self._path_bit_s, queue_s = policy, load.path_bit_s, load.downstream_delay_s
        self._background = {name: rate for name, rate in load.demand_bit_s.items() if name not in serving}
        self._delays_s = delay_s(policy, self._background, load.path_bit_s, standing_queue_s=queue_s) if policy else {}
        self._rates: dict[frozenset[str], dict[str, float]] = {}

    def send(self, request_id: str, traffic_class: str, size_bytes: int) -> None:
        """Starts at the time of the last `advance`."""
        policy = self._policy
        name = traffic_class if policy is None or traffic_class in policy.classes else DEFAULT_CLASS
        self._queues[name].append(_Transfer(request_id, 8 * size_bytes))
        if policy:  # waiting in a standing queue counts as the bits that could have been sent meanwhile
            waiting_s = ROUND_TRIPS * self._delays_s.get(name, 0)
            self._queues[name][-1].bits += waiting_s * self._present_rates()[name]

    def next_arrival(self) -> float:
        if not self._queues:
            return math.inf
        rates = self._present_rates()
        return self._now + min(queue[0].bits / rates[name] for name, queue in self._queues.items())

    def advance(self, now: float) -> list[str]:
        """Up to `next_arrival` at most. Returns the requests whose KV has arrived."""
        if not self._queues:
            self._now = now
            return []
        rates, arrived = self._present_rates(), []
        for name, queue in list(self._queues.items()):
            queue[0].bits -= rates[name] * (now - self._now)
            if queue[0].bits <= rates[name] * 1e-9:
                arrived.append(queue.popleft().request_id)
            if not queue:
                del self._queues[name]
        self._now = now
        return arrived

    def _present_rates(self) -> dict[str, float]:
        active = frozenset(self._queues)
        if active not in self._rates:
            if self._policy:
                rates = shares(self._policy, self._background | dict.fromkeys(active, math.inf), self._path_bit_s)
            else:
                rates = dict.fromkeys(active, LOOPBACK_BIT_S / max(len(active), 1))
            self._rates[active] = {name: max(rates[name], 1.0) for name in active}
        return self._rates[active]
