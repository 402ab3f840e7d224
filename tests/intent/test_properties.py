"""Units and schedules against plain arithmetic."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from intent.schedule import Schedule, parse_days, parse_when
from intent.units import parse_value

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
FACTORS = {
    "ttft": {"us": Fraction(1, 10**6), "ms": Fraction(1, 1000), "s": 1, "seconds": 1, "min": 60, "h": 3600},
    "memory": {"B": 1, "kB": 1000, "KiB": 1024, "MB": 10**6, "MiB": 2**20, "GB": 10**9, "GiB": 2**30},
    "bandwidth": {"kbit/s": 1000, "Mbit": 10**6, "Mbps": 10**6, "Mb/s": 10**6, "MB/s": 8 * 10**6, "GiB/s": 8 * 2**30},
    "request_rate": {"/s": 1, "rps": 1, "/min": Fraction(1, 60), "k requests per hour": Fraction(1000, 3600)},
}
UNITS = [(metric, *unit) for metric, units in FACTORS.items() for unit in units.items()]
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
MINUTE = st.integers(0, 1439)


@seeded
@given(st.sampled_from(UNITS), st.integers(0, 10**7), st.sampled_from(["", " ", "\u00a0"]))
def test_a_quantity_is_its_number_times_its_unit(unit, hundredths, space):
    metric, name, factor = unit
    written = f"{hundredths // 100}.{hundredths % 100:02}{space}{name}"
    assert parse_value(metric, written) == pytest.approx(float(Fraction(hundredths, 100) * factor), rel=1e-15)


@seeded
@given(
    MINUTE,
    MINUTE,
    st.sets(st.sampled_from(DAYS), min_size=1).map(sorted),
    st.sampled_from(["UTC", "Europe/Berlin", "America/St_Johns", "Pacific/Kiritimati"]),
    st.integers(0, 366),
    st.integers(-2, 2) | MINUTE,
    st.booleans(),
)
def test_a_schedule_is_in_force_from_its_start_on_a_chosen_day_until_its_end(start, end, days, zone, day, off, at_end):
    assume(start != end)
    when = parse_when(f"{start // 60}:{start % 60:02} - {end // 60}:{end % 60:02}")
    midnight = datetime(2026, 1, 1, tzinfo=ZoneInfo(zone)) + timedelta(days=day)
    moment = (midnight + timedelta(minutes=(end if at_end else start) + off)).astimezone(UTC)
    wall = moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    began = (wall.replace(hour=start // 60, minute=start % 60) - timedelta(days=back) for back in (0, 1))
    length = timedelta(minutes=(end - start) % 1440)
    expected = any(DAYS[each.weekday()] in days and each <= wall < each + length for each in began)
    assert Schedule(when, parse_days(days), zone).active(moment) == expected
