"""Ever larger tiers for the classes that miss their hit rate, and what the largest can achieve."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from pydantic import JsonValue

from enforcers.config import Configuration, Settings, class_knob, worker_target
from engine.knobs import DEFAULT_CLASS, WorkerKnobs
from intent.objective import Objective
from intent.schema import Intent
from intent.units import show
from planner.assurance.judge import Limit
from planner.kv import curves, room
from planner.kv.curves import WorkingSet, WorkingSets
from planner.site import Site

GROWTH = math.sqrt(2)  # from one rung to the next
MARGIN = 1.5  # over the deepest reuse seen so far, since conversations grow


def ladder(
    site: Site, intents: Sequence[Intent], present: Configuration, sets: WorkingSets, classes: Collection[str]
) -> Iterator[Settings]:
    """Host memory first. Where that is not enough, a part of it for these classes alone, and then the disk."""
    rungs = {}
    for worker, knobs in present.workers.items():
        if own := {name: sets[name][worker] for name in classes if worker in sets.get(name, {})}:
            rungs[worker_target(worker)] = list(_rungs(site, intents, worker, knobs, own))
    for index in range(max(map(len, rungs.values()), default=0)):
        yield {target: own[min(index, len(own) - 1)] for target, own in rungs.items() if own}


def out_of_reach(
    site: Site, intents: Sequence[Intent], present: Configuration, sets: WorkingSets, name: str, objective: Objective
) -> Limit | None:
    own = sets.get(name, {})
    largest = present.overlaid([{}, *ladder(site, intents, present, sets, [name])][-1])
    rates = [curves.hit_rate(site, each.workers, name, own) for each in (present, largest)]
    if None in rates or objective.holds(achievable := max(rate or 0 for rate in rates)):
        return None
    if achievable >= (best := curves.best_hit_rate(own)) - 0.005:
        return Limit(achievable, "no more of the class's prompts repeats what came before", proven=False)
    way_out = "raise maxHostTier, maxDiskTier or a memory cap, or remove a pin"
    return Limit(achievable, f"the tiers may grow no more; for {show('cache_hit_rate', best, 2)}, {way_out}", False)


def cause(sets: WorkingSets, name: str) -> str:
    best = show("cache_hit_rate", curves.best_hit_rate(sets.get(name, {})), 2)
    return f"The cache loses prefixes that come back; with all of them it would hit {best}."


def _rungs(
    site: Site, intents: Sequence[Intent], worker: str, knobs: WorkerKnobs, sets: Mapping[str, WorkingSet]
) -> Iterator[dict[str, JsonValue]]:
    size, most = room.block_bytes(site, worker, knobs), room.room(site, intents, worker, knobs)
    device = room.device_blocks(site, worker, knobs) * size
    memory = device + most.host_bytes

    def wanted(working_set: WorkingSet, depths: Collection[int]) -> int:
        return math.ceil(MARGIN * max(depths, default=0) / working_set.efficiency) * size

    shared = max(wanted(each, each.reuse.shared) for each in sets.values())
    values: dict[str, JsonValue] = {}
    for total in _steps(device + knobs.host_tier_bytes, min(shared, memory), size):
        values = {"host_tier_bytes": total - device}
        yield values
    if shared <= memory:
        return
    alone = {name: wanted(each, each.reuse.own) for name, each in sets.items() if _is_crowded(name, each)}
    for reserved in _steps(memory // 8, memory, size) if alone else ():
        parts = {name: min(own, reserved * own // sum(alone.values())) for name, own in alone.items()}
        yield values | {
            class_knob(name, "kv_reserved_bytes"): max(part, knobs.of(name).kv_reserved_bytes)
            for name, part in parts.items()
        }
    for total in _steps(max(memory, knobs.disk_tier_bytes), min(shared, most.disk_bytes), size):
        yield values | {"disk_tier_bytes": total}


def _is_crowded(name: str, working_set: WorkingSet) -> bool:
    """Other classes push its prefixes down. `default`'s knobs stand for unknown classes too, so it reserves none."""
    return name != DEFAULT_CLASS and working_set.reuse.own != working_set.reuse.shared


def _steps(above: int, up_to: int, unit: int) -> Iterator[int]:
    while above < up_to:
        above = min(math.ceil(max(above * GROWTH / unit, 1)) * unit, up_to)
        yield above
