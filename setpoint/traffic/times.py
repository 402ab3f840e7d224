"""The times in one trace file. Their unit, and the order of day and month, are read from evidence or asked for."""

import math
import re
from datetime import UTC, date, datetime
from functools import lru_cache

import numpy as np

from intent.errors import InputError
from setpoint.traffic.external_sort import Array
from setpoint.traffic.hints import DateOrder, TimeUnit

PER_SECOND: dict[TimeUnit, float] = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "d": 1 / 86400}
_UNIX_UNITS: tuple[TimeUnit, ...] = ("s", "ms", "us", "ns")
_EARLIEST_S, _LATEST_S = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2010, 2060))
_EPOCH = date(1970, 1, 1)
_DATE_AND_TIME = re.compile(r"(\d{1,4}([/.-])\d\d?\2\d{1,4}),?[\sT]+(\d\d?)(:.*?)\s*(?:([AP])\.?M\.?)?\s*(UTC)?", re.I)


class TimeUnitReader:
    """Infers the unit of a file's numeric times from its first rows. The later rows must agree."""

    def __init__(self, stated: TimeUnit | None) -> None:
        self._stated = stated
        self._first: tuple[TimeUnit | None, TimeUnit] | None = None  # the unit in which they are dates; the one taken

    def seconds(self, times: Array, usual: TimeUnit | None) -> Array:
        """`usual` is the unit of the file's format, if these times look like that format's."""
        if self._stated:
            return times / PER_SECOND[self._stated]
        least, most = float(times.min()), float(times.max())
        dated = _unit_of_date(least)
        if dated != _unit_of_date(most) or (self._first and dated != self._first[0]):
            raise InputError(
                f"the times, such as {least:.15g} and {most:.15g}, are not all dates in one unit;"
                " fix the rows, or set --time-unit to s, ms, us or ns"
            )
        if self._first is None:
            if (unit := dated or usual or ("s" if least == most == 0 else None)) is None:
                raise InputError(
                    f"the times, from {least:.15g} to {most:.15g}, do not show their unit;"
                    " set --time-unit to s, ms, us or ns, or to d for the days that a spreadsheet counts"
                )
            if most == 0:  # the same in any unit, so the next rows decide
                return times
            self._first = dated, unit
        return times / PER_SECOND[self._first[1]]


def _unit_of_date(time: float) -> TimeUnit | None:
    """The unit in which it is a Unix time of these decades. There is at most one."""
    return next((unit for unit in _UNIX_UNITS if _EARLIEST_S <= time / PER_SECOND[unit] < _LATEST_S), None)


class DateReader:
    """Reads dates both month-first and day-first, until a date that is valid in only one order decides."""

    def __init__(self, stated: DateOrder | None) -> None:
        self._stated = stated
        self.order = stated

    def readings(self, text: str, column: str) -> tuple[float, float]:
        """In Unix time, with the month first and with the day first. They are equal once the order is known."""
        try:
            found = _DATE_AND_TIME.fullmatch(text)
            if found is None:
                moment = datetime.fromisoformat(text if ":" in text else "")
                return (moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(),) * 2
            day, _, hour, rest, half, _ = found.groups()
            if half and not 1 <= int(hour) <= 12:
                raise ValueError(hour)
            hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
            moment = datetime.fromisoformat(f"1970-01-01 {hours:02}{rest}")
            of_day_s = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            month_first, day_first = _midnights(day, self.order)
        except ValueError:
            raise ValueError(
                f"{column} is {text[:40]!r}; write it like 2023-11-16 18:15:46.68, or set --date-order"
            ) from None
        if self.order is None and math.isnan(month_first + day_first):
            self.order = "day-first" if math.isnan(month_first) else "month-first"
        if self.order:
            month_first = day_first = month_first if self.order == "month-first" else day_first
            if math.isnan(month_first):
                cause = "--date-order says" if self._stated else "an earlier row has"
                raise ValueError(f"{column} is {text[:40]!r}, but {cause} {self.order}; write the year first")
        return month_first + of_day_s, day_first + of_day_s


@lru_cache(maxsize=1024)
def _midnights(written: str, stated: DateOrder | None) -> tuple[float, float]:
    """With the month first and with the day first; NaN for the one that is no date. Raises ValueError if neither is."""
    first, second, third = re.split(r"\D", written)
    if len(first) == 4:
        both = (_midnight(int(first), int(second), int(third)),) * 2
    elif len(third) == 4 or (len(third) == 2 and (stated or int(second) > 12)):  # else 23/11/16 may start with its year
        year = int(third) + 2000 * (len(third) == 2)
        both = _midnight(year, int(first), int(second)), _midnight(year, int(second), int(first))
        if "." in written and not stated and not math.isnan(both[1]):  # where dates have points, the day comes first
            both = math.nan, both[1]
    else:
        raise ValueError(written)
    if np.isnan(both).all():
        raise ValueError(written)
    return both


def _midnight(year: int, month: int, day: int) -> float:
    try:
        return (date(year, month, day) - _EPOCH).total_seconds()
    except ValueError:
        return math.nan
