"""Gives back the host memory that the planner took for KV, once the working set no longer needs it."""

from collections.abc import Mapping
from datetime import datetime

from enforcers.config import worker_target
from intent.units import show
from planner.assurance import cache_sizing
from planner.metrics.recent import Metrics
from planner.model import kv_capacity
from planner.model.desired import Desired
from planner.model.plan import Plan
from planner.twin import hit_curves

RELEASE_AFTER_S = 240.0
NEEDED_SHARE = 0.5  # a tier that is needed beyond this stays as it is


def smaller_tiers(desired: Desired, metrics: Metrics, unchanged_s: float) -> dict[str, int]:
    """By worker, the bytes that its host tier still needs, where that is far less than it has."""
    if unchanged_s < RELEASE_AFTER_S:
        return {}
    sizes = {}
    for worker, knobs in desired.configuration.workers.items():
        taken = knobs.host_tier_bytes > desired.stated.workers[worker].host_tier_bytes
        if taken and (needed := _needed_bytes(desired, metrics, worker)) < NEEDED_SHARE * knobs.host_tier_bytes:
            sizes[worker] = needed
    return sizes


def plan(desired: Desired, sizes: Mapping[str, int], at: datetime) -> Plan:
    freed_bytes = sum(desired.configuration.workers[worker].host_tier_bytes - size for worker, size in sizes.items())
    why = f"The working set has shrunk, so {show('memory', freed_bytes, 2)} of host memory is given back."
    changes = desired.changes_for({worker_target(worker): {"host_tier_bytes": size} for worker, size in sizes.items()})
    return Plan(created_at=at, trigger="optimize", proposed_by="rule", changes=changes, rationale=why)


def _needed_bytes(desired: Desired, metrics: Metrics, worker: str) -> int:
    site, knobs = desired.site, desired.configuration.workers[worker]
    sets = hit_curves.observe(site, metrics, desired.intents, desired.configuration, RELEASE_AFTER_S)
    blocks = max(
        (cache_sizing.wanted(own[worker], own[worker].reuse.shared) for own in sets.values() if worker in own),
        default=0,
    )
    return max(blocks - kv_capacity.device_blocks(site, worker, knobs), 0) * kv_capacity.block_bytes(
        site, worker, knobs, "host"
    )
