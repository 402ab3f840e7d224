"""A container's limits count, though the machine has more."""

import pytest

from engine.process import heap
from setpoint.processes import machine


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 32), ("450000 100000", 4), ("50000 100000", 1)])
def test_cores_are_physical_and_within_the_quota(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64 if logical else 32)
    monkeypatch.setattr(machine, "CONTAINER_QUOTA", tmp_path / "cpu.max")
    machine.CONTAINER_QUOTA.write_text(f"{quota}\n")
    assert machine.cores() == cores


def test_available_memory_is_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(heap, "CONTAINER_LIMIT", tmp_path / "memory.max")
    heap.CONTAINER_LIMIT.write_text("4096\n")
    assert heap.available_bytes() == 4096
    heap.CONTAINER_LIMIT.write_text("max\n")
    assert heap.available_bytes() > 4096
