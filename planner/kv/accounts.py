"""Each class's running totals, from the same reports that assurance reads."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from enforcers.config import Configuration
from intent.usage import ClassUsage, CurvePoint, TierUsage, Usage
from planner.assurance.metrics import MIN_KEPT_S, STALE_S, Metrics, Reports
from planner.desired import Desired
from planner.kv import curves, room, shares
from planner.site import Site

CURVE_POINTS = 12
_FROM_THE_GATEWAY = ("prompt_tokens", "cached_tokens", "output_tokens", "transfer_bytes")
_FROM_WORKERS = ("busy_s", "avoided_s", "offloaded_bytes", "restored_bytes")
_RESIDENT = ("device_bytes", "host_bytes", "disk_bytes")


class Accounts:
    def __init__(self) -> None:
        self._totals: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(int))
        self._weights: defaultdict[str, float] = defaultdict(float)

    def add(self, reports: Reports) -> None:
        for second in reports.gateway.seconds if reports.gateway else ():
            totals = self._totals[second.traffic_class]
            totals["requests"] += second.completed
            for field in _FROM_THE_GATEWAY:
                totals[field] += getattr(second, field)
        for report in reports.workers.values():
            for name, load in report.classes.items():
                for field in _FROM_WORKERS:
                    self._totals[name][field] += getattr(load, field)
        for name, weight in shares.weights(reports.workers.values()).items():
            self._weights[name] += weight

    def usage(self, desired: Desired, metrics: Metrics, since: datetime) -> Usage:
        site, configuration = desired.site, desired.configuration
        seconds, price = metrics.now - metrics.started_at, site.cluster.cost_per_hour
        latest = {name: found[-1] for name in site.workers if (found := metrics.of_worker(name, metrics.now - STALE_S))}
        working_sets = curves.of_classes(site, metrics, dict.fromkeys(self._totals, MIN_KEPT_S), configuration)
        classes = []
        for name, totals in sorted(self._totals.items()):
            loads = [report.classes[name] for report in latest.values() if name in report.classes]
            resident = {field: sum(getattr(load, field) for load in loads) for field in _RESIDENT}
            own = ClassUsage.model_validate({"class": name, **totals, **resident})
            own.cache_hit_rate = own.cached_tokens / own.prompt_tokens if own.prompt_tokens else None
            own.share = self._weights[name] / (sum(self._weights.values()) or 1)
            own.curve = _curve(site, configuration, working_sets[name])
            if price:
                own.cost_usd, tokens = own.share * price * seconds / 3600, own.prompt_tokens + own.output_tokens
                own.usd_per_million_tokens = own.cost_usd / tokens * 1e6 if tokens else None
            classes.append(own)
        tiers = [
            TierUsage(worker=name, tier=tier, format=kv_format, capacity_bytes=capacity, used_bytes=used)
            for name, report in latest.items()
            for tier, kv_format, capacity, used in report.tiers
        ]
        return Usage(since=since, seconds=seconds, cost_per_hour=price, classes=classes, tiers=tiers)


def _curve(site: Site, configuration: Configuration, found: Mapping[str, curves.WorkingSet]) -> list[CurvePoint]:
    """For an LRU cache of the same size on each worker, doubling up to the deepest reuse."""
    sets = [curves.WorkingSet(each.reuse, each.knobs) for each in found.values()]
    deepest = max((size for each in sets for size in each.reuse.shared), default=0)
    block_bytes = sum(room.block_bytes(site, worker, configuration.workers[worker]) for worker in found)
    tokens = sum(each.reuse.tokens for each in sets)
    sizes = [1 << power for power in range((deepest - 1).bit_length() + 1)] if deepest else []
    return [
        CurvePoint(bytes=size * block_bytes, hit_rate=sum(each.hits(size) for each in sets) / tokens)
        for size in sizes[-CURVE_POINTS:]
    ]
