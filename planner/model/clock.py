"""The time, as the planner is told it. Tests and benchmarks give a virtual one."""

from datetime import datetime
from typing import Protocol


class Clock(Protocol):
    def monotonic(self) -> float: ...
    def now(self) -> datetime: ...
