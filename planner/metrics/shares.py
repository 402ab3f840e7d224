"""How the bill is divided: by engine time and by the KV that a class keeps in memory, not by tokens."""

from engine.reports import ClassLoad, WorkerReport

RESIDENCY_WEIGHT = 0.25  # filling a worker's memory for a second costs as much as this much of its time


def weight(report: WorkerReport, load: ClassLoad) -> float:
    """In seconds of engine time. A report stands for a second of residency."""
    memory = sum(tier.capacity_bytes for tier in report.tiers if tier.tier != "disk")
    resident = (load.device_bytes + load.host_bytes) / memory if memory else 0
    return load.busy_s + RESIDENCY_WEIGHT * resident
