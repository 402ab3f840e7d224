"""What a user can say about a trace, where the file itself is ambiguous."""

from typing import Literal, NamedTuple

TimeUnit = Literal["s", "ms", "us", "ns", "d"]
DateOrder = Literal["month-first", "day-first"]
SubagentTimes = Literal["session", "subagent"]


class Hints(NamedTuple):
    time_unit: TimeUnit | None = None
    block_size: int | None = None
    date_order: DateOrder | None = None
    subagent_times: SubagentTimes | None = None  # from whose start they count


NO_HINTS = Hints()
