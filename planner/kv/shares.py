"""How the bill is divided: by engine time and by the KV that a class keeps in memory, not by tokens."""

from collections import defaultdict
from collections.abc import Iterable

from engine.reports import WorkerReport

RESIDENCY_WEIGHT = 0.25  # filling a worker's memory for a second costs as much as this much of its time


def weights(reports: Iterable[WorkerReport]) -> dict[str, float]:
    """In seconds of engine time, by class. A report stands for a second of residency."""
    found: defaultdict[str, float] = defaultdict(float)
    for report in reports:
        memory = sum(tier.capacity_bytes for tier in report.tiers if tier.tier != "disk")
        for name, load in report.classes.items():
            resident = (load.device_bytes + load.host_bytes) / memory if memory else 0
            found[name] += load.busy_s + RESIDENCY_WEIGHT * resident
    return found
