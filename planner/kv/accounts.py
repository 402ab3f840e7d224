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
CLASSES_KEPT = 2000
EARLIER = "(earlier classes)"  # no class can have this name
_FROM_THE_GATEWAY = ("prompt_tokens", "cached_tokens", "output_tokens", "transfer_bytes")
_FROM_WORKERS = ("busy_s", "avoided_s", "offloaded_bytes", "restored_bytes")
_RESIDENT = ("device_bytes", "host_bytes", "disk_bytes")


class Accounts:
    def __init__(self) -> None:
        self._totals: dict[str, defaultdict[str, float]] = {}  # the class that was last reported comes last

    def add(self, reports: Reports) -> None:
        for second in reports.gateway.seconds if reports.gateway else ():
            counts = {field: getattr(second, field) for field in _FROM_THE_GATEWAY}
            self._book(second.traffic_class, counts | {"requests": second.completed})
        for report in reports.workers.values():
            for name, load in report.classes.items():
                self._book(name, {field: getattr(load, field) for field in _FROM_WORKERS})
        for name, weight in shares.weights(reports.workers.values()).items():
            self._book(name, {"weight": weight})
        while len(self._totals) > CLASSES_KEPT:
            self._book(EARLIER, self._totals.pop(next(iter(self._totals))))

    def _book(self, name: str, amounts: Mapping[str, float]) -> None:
        totals = self._totals[name] = self._totals.pop(name, defaultdict(int))
        for field, amount in amounts.items():
            totals[field] += amount

    def usage(self, desired: Desired, metrics: Metrics, since: datetime) -> Usage:
        site, configuration = desired.site, desired.configuration
        seconds, price = metrics.now - metrics.started_at, site.cluster.cost_per_hour
        latest = {name: found[-1] for name in site.workers if (found := metrics.of_worker(name, metrics.now - STALE_S))}
        working_sets = curves.of_classes(site, metrics, dict.fromkeys(self._totals, MIN_KEPT_S), configuration)
        classes, weight = [], sum(totals["weight"] for totals in self._totals.values())
        for name, totals in sorted(self._totals.items()):
            loads = [report.classes[name] for report in latest.values() if name in report.classes]
            resident = {field: sum(getattr(load, field) for load in loads) for field in _RESIDENT}
            own = ClassUsage.model_validate({"class": name, **totals, **resident})
            own.cache_hit_rate = own.cached_tokens / own.prompt_tokens if own.prompt_tokens else None
            own.share = totals["weight"] / (weight or 1)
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
