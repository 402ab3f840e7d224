"""What /metrics shows. The planner judges from the finer sketches of `RequestStats` instead."""

from collections.abc import Callable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from engine.gateway.errors import RequestOutcome
from engine.reports import Latency

_EDGES_S = [round(step * 10.0**power, 3) for power in range(-2, 2) for step in (1, 1.5, 2, 3, 5, 8)] + [100, 300]
_LATENCIES: dict[Latency, str] = {
    "ttft": "From arrival to the first token.",
    "itl": "Each gap between tokens.",
    "tpot": "A request's mean gap between tokens.",
    "e2e": "From arrival to the last token.",
    "kv_transfer_time": "One transfer of KV from a prefill to a decode worker.",
}


class PrometheusMetrics:
    def __init__(self, connected: Callable[[], int]) -> None:
        self._registry = registry = CollectorRegistry()
        self._classes: dict[str, ClassMetrics] = {}

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"setpoint_{name}_total", meaning, ["class", *labels], registry=registry)

        self.requests = counter("requests", "Requests by how they ended.", "outcome")
        self.prompt_tokens = counter("prompt_tokens", "Prompt tokens.")
        self.cached_tokens = counter("cached_tokens", "Prompt tokens that the prefix cache spared.")
        self.output_tokens = counter("output_tokens", "Output tokens.")
        self.transfer_bytes = counter("kv_transfer_bytes", "KV sent from prefill to decode workers.")
        self.in_flight = Gauge("setpoint_requests_in_flight", "Requests being served.", ["class"], registry=registry)
        self.latencies = {
            name: Histogram(f"setpoint_{name}_seconds", meaning, ["class"], buckets=_EDGES_S, registry=registry)
            for name, meaning in _LATENCIES.items()
        }
        Gauge("setpoint_workers_connected", "Workers that the gateway reaches.", registry=registry).set_function(
            connected
        )

    def of(self, traffic_class: str) -> "ClassMetrics":
        if traffic_class not in self._classes:
            self._classes[traffic_class] = ClassMetrics(self, traffic_class)
        return self._classes[traffic_class]

    def keep_only(self, classes: set[str]) -> None:
        counters = (self.prompt_tokens, self.cached_tokens, self.output_tokens, self.transfer_bytes)
        for name in self._classes.keys() - classes:
            del self._classes[name]
            for family in (*counters, self.in_flight, *self.latencies.values()):
                family.remove(name)
            for outcome in get_args(RequestOutcome):
                self.requests.remove(name, outcome)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)


class ClassMetrics:
    """One class's series, looked up once and not for every token."""

    def __init__(self, metrics: PrometheusMetrics, name: str) -> None:
        self.requests = {outcome: metrics.requests.labels(name, outcome) for outcome in get_args(RequestOutcome)}
        self.prompt_tokens = metrics.prompt_tokens.labels(name)
        self.cached_tokens = metrics.cached_tokens.labels(name)
        self.output_tokens = metrics.output_tokens.labels(name)
        self.transfer_bytes = metrics.transfer_bytes.labels(name)
        self.in_flight = metrics.in_flight.labels(name)
        self.latencies = {latency: family.labels(name) for latency, family in metrics.latencies.items()}
