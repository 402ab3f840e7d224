"""The hit rate that other tiers would give, from the working sets that the workers report."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from enforcers.config import Configuration
from engine.knobs import WorkerKnobs
from engine.reports import Reuse, WorkerReport
from intent.schema import Intent
from planner.assurance.metrics import Metrics
from planner.kv import room
from planner.site import Site
from planner.twin.workload import Demand

METRICS = ("cache_hit_rate", "ttft", "e2e")  # that hits bear on
SHORTEST_S = 60.0
LEAST_PROMPTS = 10
_LEAST_EFFICIENCY = 0.25
_SAME_RATE = 0.02
_SAFE_ODDS = 0.75


@dataclass(frozen=True)
class WorkingSet:
    """One class on one worker."""

    reuse: Reuse
    knobs: WorkerKnobs  # the worker's, at the time
    efficiency: float = 1.0  # the tiers have lately hit like an LRU cache of this share of their size

    def hits(self, shared_blocks: float, own_blocks: float = 0) -> int:
        """Prompt tokens, in a cache for all of which `own_blocks` are the class's alone."""
        shared = _within(self.reuse.shared, shared_blocks * self.efficiency)
        return min(max(shared, _within(self.reuse.own, own_blocks * self.efficiency)), self.reuse.tokens)


WorkingSets = Mapping[str, Mapping[str, WorkingSet]]  # by class, then by worker


def observe(
    site: Site, metrics: Metrics, intents: Sequence[Intent], configuration: Configuration, least_s: float = 0
) -> WorkingSets:
    """Of the classes whose objectives depend on hits, each over its own window if that is longer."""
    return {
        intent.traffic_class: of_class(
            site, metrics, intent.traffic_class, max(intent.window_s, least_s), configuration
        )
        for intent in intents
        if any(objective.metric in METRICS for objective in intent.objectives)
    }


def of_class(
    site: Site, metrics: Metrics, traffic_class: str, window_s: float, configuration: Configuration
) -> dict[str, WorkingSet]:
    """A decode worker's hits spare only bytes on the link, and are not part of the hit rate."""
    found = {}
    for worker, knobs in configuration.workers.items():
        reports = metrics.of_worker(worker, metrics.now - max(window_s, SHORTEST_S))
        if site.workers[worker].role != "decode" and (reuse := total(reports, traffic_class)).tokens:
            found[worker] = WorkingSet(reuse, knobs, _efficiency(site, worker, knobs, traffic_class, reports))
    return found


def hit_rate(
    site: Site, workers: Mapping[str, WorkerKnobs], traffic_class: str, sets: Mapping[str, WorkingSet]
) -> float | None:
    """Once the tiers are warm. None with too few prompts to go by."""
    if sum(each.reuse.prompts for each in sets.values()) < LEAST_PROMPTS:
        return None
    hits = sum(_hits(site, worker, workers[worker], traffic_class, each) for worker, each in sets.items())
    return hits / sum(each.reuse.tokens for each in sets.values())


def with_tiers(
    site: Site, workers: Mapping[str, WorkerKnobs] | None, traffic_class: str, every: WorkingSets, demand: Demand
) -> Demand:
    """The same requests, with as many more of their tokens cached as these tiers would hold, or as any would."""
    sets = every.get(traffic_class, {})
    before = hit_rate(site, {worker: each.knobs for worker, each in sets.items()}, traffic_class, sets)
    after = best_hit_rate(sets) if workers is None else hit_rate(site, workers, traffic_class, sets)
    if before is None or after is None or after <= before:
        return demand
    spared = (after - before) / (1 - before)
    shapes = (
        shape._replace(cached_tokens=round(shape.cached_tokens + spared * (shape.prompt_tokens - shape.cached_tokens)))
        for shape in demand.shapes
    )
    return replace(demand, shapes=tuple(shapes))


def best_hit_rate(sets: Mapping[str, WorkingSet]) -> float:
    """With no limit on the tiers."""
    return sum(each.hits(math.inf) for each in sets.values()) / max(sum(e.reuse.tokens for e in sets.values()), 1)


def strain(target: float, value: float) -> float:
    """How far a hit rate is from a safe one. By odds, since 1% matters as much near the top as near the bottom."""

    def odds(rate: float) -> float:
        rate = min(max(rate, 0.001), 0.999)
        return rate / (1 - rate)

    return odds(target) / odds(value) / _SAFE_ODDS


def total(reports: Iterable[WorkerReport], traffic_class: str) -> Reuse:
    found, shared, own = Reuse(), Counter[int](), Counter[int]()
    for report in reports:
        if (load := report.classes.get(traffic_class)) and load.reuse:
            found.prompts += load.reuse.prompts
            found.tokens += load.reuse.tokens
            found.cached += load.reuse.cached
            shared.update(load.reuse.shared)
            own.update(load.reuse.own)
    found.shared, found.own = shared, own
    return found


def _hits(site: Site, worker: str, knobs: WorkerKnobs, traffic_class: str, working_set: WorkingSet) -> int:
    if (knobs.eviction, working_set.knobs.eviction) == ("lru", "cost"):  # the curve is that of LRU
        working_set = replace(working_set, efficiency=1.0)
    size, own = room.block_bytes(site, worker, knobs), knobs.of(traffic_class)
    on_host, on_disk = (room.block_bytes(site, worker, knobs, place) for place in ("host", "disk"))
    memory = room.device_blocks(site, worker, knobs) + knobs.host_tier_bytes // on_host
    others = sum(each.kv_reserved_bytes for name, each in knobs.classes.items() if name != traffic_class) // size
    hits = working_set.hits(memory - others, min(own.kv_reserved_bytes // size, memory))
    if own.kv_limit_bytes is not None:
        hits = min(hits, working_set.hits(0, own.kv_limit_bytes // size))
    return max(hits, working_set.hits(knobs.disk_tier_bytes // on_disk))


def _efficiency(site: Site, worker: str, knobs: WorkerKnobs, traffic_class: str, reports: list[WorkerReport]) -> float:
    """Judged only from the time in which the present tiers have overflowed: until then, they are still warming."""
    sizes = [tier.capacity_bytes for tier in reports[-1].tiers]
    same = [report for report in reports if [tier.capacity_bytes for tier in report.tiers] == sizes]
    overflowed = next((index for index, report in enumerate(same) if _overflows(report)), len(same))
    reuse, efficiency = total(same[overflowed:], traffic_class), 1.0
    while reuse.prompts >= LEAST_PROMPTS and efficiency > _LEAST_EFFICIENCY:
        expected = _hits(site, worker, knobs, traffic_class, WorkingSet(reuse, knobs, efficiency))
        if expected <= reuse.cached + _SAME_RATE * reuse.tokens:
            break
        efficiency *= 0.9
    return efficiency


def _overflows(report: WorkerReport) -> bool:
    disk = next((tier for tier in report.tiers if tier.tier == "disk"), None)
    return bool(report.evicted_blocks) and (disk is None or disk.used_bytes >= 0.9 * disk.capacity_bytes)


def _within(tokens_by_size: Mapping[int, int], blocks: float) -> int:
    return sum(tokens for size, tokens in tokens_by_size.items() if size <= blocks)
