"""Whose time an external server's is. It is busy while it has a request, and divides each step by tokens."""

from collections import defaultdict

from engine.gateway.measure.tracker import RequestTracker


class BusyTime:
    """A request's weight is the tokens that it has in a step: those of its prompt, and then one for each sequence."""

    def __init__(self) -> None:
        self._open: dict[RequestTracker, tuple[int, float]] = {}  # its weight, and `_unit_s` when it was last charged
        self._total_weight = 0
        self._unit_s = self._at = 0.0  # what a weight of 1 would have been charged so far, and when
        self._by_class: defaultdict[str, float] = defaultdict(float)

    def weigh(self, request: RequestTracker, weight: int, now: float) -> None:
        """Charge the request up to now, and go on with this weight. With 0, the server no longer has it."""
        if self._total_weight:
            self._unit_s += (now - self._at) / self._total_weight
        before, charged_at = self._open.pop(request, (0, 0))
        seconds = before * (self._unit_s - charged_at)
        request.busy_s += seconds
        self._by_class[request.traffic_class] += seconds
        self._total_weight, self._at = self._total_weight + weight - before, now
        if weight:
            self._open[request] = weight, self._unit_s

    def take(self, now: float) -> dict[str, float]:
        """Each class's time since the last call."""
        for request, (weight, _) in list(self._open.items()):
            self.weigh(request, weight, now)
        by_class, self._by_class = self._by_class, defaultdict(float)
        return by_class
