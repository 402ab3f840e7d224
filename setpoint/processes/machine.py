"""What this machine has to give: cores, memory and ports, and which boot it is on."""

import os
import socket
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from engine.process import heap

CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")
NVIDIA_DRIVER = Path("/dev/nvidiactl")
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def cores() -> int:
    """The physical cores, or as many as this process may use if that is fewer."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # more threads than a container's quota would only be throttled as they spin
        quota, period = map(int, CONTAINER_QUOTA.read_text().split())
        usable = min(usable, max(1, quota // period))
    return min(usable, psutil.cpu_count(logical=False) or usable)


def memory_for(replaced: Iterable[psutil.Process]) -> int:
    """The bytes that are available, with those of the processes that will be adopted or replaced."""
    held = 0
    for process in replaced:
        with suppress(psutil.Error):
            held += process.memory_info().rss
    return heap.available_bytes() + held


def has_gpu() -> bool:
    """By its driver, so as not to load torch."""
    return NVIDIA_DRIVER.exists()


def boot() -> str:
    """An id that changes at each boot of the machine; empty where the system has none."""
    return BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""


def free_ports(count: int) -> list[int]:
    """Distinct free ports on loopback."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_port() -> int:
    return free_ports(1)[0]
