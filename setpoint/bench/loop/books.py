"""What a virtual cluster's gateway would report, and what its clients would have seen."""

from engine.reports import ClassSecond, GatewayReport, InFlight, Latency
from engine.sketch import Sketch
from planner.twin.cluster import Request, VirtualCluster
from setpoint.bench.loop.judging import Record


class Books:
    def __init__(self, cluster: VirtualCluster) -> None:
        self._cluster = cluster
        self.ended: list[Record] = []
        self._seconds: dict[tuple[str, int], ClassSecond] = {}
        self._closed: list[Request] = []
        self._reported_at = -1.0

    def open(self, request: Request) -> None:
        self._second(request.traffic_class, request.arrived_at).arrived += 1

    def shed(self, name: str) -> None:
        second = self._second(name, self._cluster.now)
        second.arrived, second.shed, second.unanswered = second.arrived + 1, second.shed + 1, second.unanswered + 1
        self.ended.append(Record(name, self._cluster.now, 0))

    def close(self, requests: list[Request]) -> None:
        self._closed += requests
        for request in requests:
            times, shape, at = request.token_times, request.shape, request.arrived_at
            tpot = (times[-1] - times[0]) / max(len(times) - 1, 1)
            tokens = shape.prompt_tokens + shape.output_tokens
            self.ended.append(Record(request.traffic_class, at, tokens, times[0] - at, tpot, times[-1] - at))

    def records(self) -> list[Record]:
        return self.ended + [Record(each.traffic_class, each.arrived_at, 0) for each in self._cluster.open.values()]

    def report(self) -> GatewayReport:
        still_open = self._cluster.open.values()
        for request in (*self._closed, *still_open):
            self._book_tokens(request)
        for request in self._closed:
            times, second = request.token_times, self._second(request.traffic_class, request.arrived_at)
            second.completed += 1
            second.shapes.append(request.shape)
            _sample(second, "e2e", times[-1] - request.arrived_at)
            if len(times) > 1:
                _sample(second, "tpot", (times[-1] - times[0]) / (len(times) - 1))
        in_flight = [
            InFlight(
                each.traffic_class, each.arrived_at, each.token_times[-1] if each.token_times else None, each.shape
            )
            for each in still_open
        ]
        report = GatewayReport(self._cluster.now, list(self._seconds.values()), in_flight, [])
        self._seconds, self._closed, self._reported_at = {}, [], self._cluster.now
        return report

    def _book_tokens(self, request: Request) -> None:
        name, times = request.traffic_class, request.token_times
        for index, at in enumerate(times):
            if at <= self._reported_at:
                continue
            self._second(name, at).output_tokens += 1
            if index:
                _sample(self._second(name, at), "itl", at - times[index - 1])
            else:
                second = self._second(name, request.arrived_at)
                second.prompt_tokens += request.shape.prompt_tokens
                second.cached_tokens += request.shape.cached_tokens
                _sample(second, "ttft", at - request.arrived_at)

    def _second(self, name: str, at: float) -> ClassSecond:
        return self._seconds.setdefault((name, int(at)), ClassSecond(name, int(at), int(self._cluster.now)))


def _sample(second: ClassSecond, metric: Latency, seconds: float) -> None:
    sketch = Sketch()
    sketch.buckets = second.latencies.setdefault(metric, {})
    sketch.add(seconds)
