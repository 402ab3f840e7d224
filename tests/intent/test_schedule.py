from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from intent.schedule import Schedule, parse_days, parse_when

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
MINUTE = st.integers(0, 1439)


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
