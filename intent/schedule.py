"""When an intent is in force: a span of the day, on some days of the week, in one time zone."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from intent.errors import InputError, quoted, suggest
from intent.units import plain

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAYS = tuple(name[:3] for name in _DAY_NAMES)
_DAY_GROUPS = {"weekday": DAYS[:5], "weekend": DAYS[5:]}
_QUARTER = 15
_DAY_MINUTES = 24 * 60
_WEEK_MINUTES = 7 * _DAY_MINUTES
_WHOLE_WEEK = (1 << _WEEK_MINUTES) - 1
T = TypeVar("T")


class Schedule(NamedTuple):
    """A span that crosses midnight belongs to the day on which it starts."""

    when: str | None
    days: tuple[str, ...]
    timezone: str

    def active(self, at: datetime) -> bool:
        """A naive time is taken as UTC."""
        return bool(_local_week(self) >> self._minute_of_week(at) & 1)

    def unchanged_until(self, at: datetime) -> datetime:
        """When `active` next changes, or else the next quarter of an hour, since clocks are set only on those."""
        ahead = _local_week(self) >> self._minute_of_week(at)
        most = _QUARTER - at.minute % _QUARTER
        minutes = next((step for step in range(1, most) if ahead >> step & 1 != ahead & 1), most)
        return at.replace(second=0, microsecond=0) + timedelta(minutes=minutes)

    def _minute_of_week(self, at: datetime) -> int:
        local = (at if at.tzinfo else at.replace(tzinfo=UTC)).astimezone(ZoneInfo(self.timezone))
        return local.weekday() * _DAY_MINUTES + local.hour * 60 + local.minute

    def minutes(self) -> int:
        """One bit for each UTC minute of a January week and a July week, so that daylight saving counts too."""
        week, result = _local_week(self), 0
        for month in (1, 7):
            offset = ZoneInfo(self.timezone).utcoffset(datetime(datetime.now(UTC).year, month, 15)) or timedelta()
            shift = offset // timedelta(minutes=1) % _WEEK_MINUTES
            result = result << _WEEK_MINUTES | (week >> shift | week << (_WEEK_MINUTES - shift)) & _WHOLE_WEEK
        return result


def spans(minutes: int) -> Iterator[tuple[int, int]]:
    """The first minute of each stretch, and the one after its last."""
    edges = minutes ^ minutes << 1
    while edges:
        end = edges.bit_length() - 1
        start = (edges := edges ^ 1 << end).bit_length() - 1
        edges ^= 1 << start
        yield start, end


def overlapping(scheduled: Sequence[tuple[T, int]]) -> Iterator[list[T]]:
    """Of things with their `minutes`, those in force whenever one starts. Every largest such set is among them."""
    starts = 0
    for _, minutes in scheduled:
        starts |= minutes & ~(minutes << 1)
    seen: set[tuple[int, ...]] = set()
    while starts:
        minute = starts & -starts
        starts ^= minute
        if (places := tuple(at for at, (_, minutes) in enumerate(scheduled) if minutes & minute)) not in seen:
            seen.add(places)
            yield [scheduled[at][0] for at in places]


@lru_cache(maxsize=1024)
def _local_week(schedule: Schedule) -> int:
    start, end = (int(clock[:2]) * 60 + int(clock[3:]) for clock in (schedule.when or "00:00-24:00").split("-"))
    span = (1 << ((end - start) % _DAY_MINUTES or _DAY_MINUTES)) - 1
    week = sum(span << (DAYS.index(day) * _DAY_MINUTES + start) for day in schedule.days or DAYS)
    return (week | week >> _WEEK_MINUTES) & _WHOLE_WEEK


def parse_when(written: Any) -> str:
    found = re.fullmatch(r"(\d\d?):([0-5]\d) ?(?:-|~|to) ?(\d\d?):([0-5]\d)", plain(str(written)).strip().lower(), re.A)
    start, end = (f"{found[1]:0>2}:{found[2]}", f"{found[3]:0>2}:{found[4]}") if found else ("", "")
    if not found or start >= "24:00" or end > "24:00":
        raise InputError(f'{quoted(written)} is not a span of the day; write it like "08:00-20:00", on a 24-hour clock')
    if start == end:
        raise InputError(f"{quoted(written)} starts when it ends; leave `when` out for the whole day")
    return f"{start}-{end}"


def parse_days(written: Any) -> tuple[str, ...]:
    """From a list or a line of names, ranges (`mon-fri`), `weekdays` and `weekends`."""
    line = ",".join(map(str, written)) if isinstance(written, list | tuple) else str(written)
    chosen: set[str] = set()
    for part in re.findall(r"[^\s,]+", "-".join(side.strip() for side in plain(line).lower().split("-"))):
        if group := _DAY_GROUPS.get(part.removesuffix("s")):
            chosen.update(group)
        else:
            first, dash, last = part.partition("-")
            start, end = _day(first), _day(last if dash else first)
            chosen.update(DAYS[(start + step) % 7] for step in range((end - start) % 7 + 1))
    return tuple(day for day in DAYS if day in chosen)


def _day(word: str) -> int:
    for index, name in enumerate(_DAY_NAMES):
        if len(word) >= 3 and f"{name}s".startswith(word):
            return index
    raise InputError(f"unknown day {quoted(word)}; {suggest(word, [*DAYS, 'weekdays', 'weekends'])}")


def parse_timezone(written: Any) -> str:
    name = plain(str(written)).strip().lower()
    if name == "utc":
        return "UTC"
    if name not in _timezones():
        hint = suggest(name, _timezones().values())
        way_out = hint if hint.endswith("?") else "use an IANA name such as Europe/Berlin"
        raise InputError(f"unknown time zone {quoted(written)}; {way_out}")
    return _timezones()[name]


@lru_cache(maxsize=1)
def _timezones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
