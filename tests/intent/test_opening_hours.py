from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from intent import conflicts
from intent.opening_hours import opening_hours
from intent.schema import Intent

NIGHTLY = Intent(name="nightly", when="22:07-06:00", timezone="Europe/Berlin", otherwise="Hold")


def utc(day, hour, minute=0):
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC)


def test_a_class_opens_by_its_own_clock_and_work_is_spread_over_its_nights():
    (hours,) = opening_hours([NIGHTLY, Intent(name="cap", traffic_class="nightly")]).values()
    assert hours.opens_at(utc(28, 12)) == utc(28, 21, 7)
    assert hours.opens_at(utc(28, 23, 30)) == utc(28, 23, 30)
    # Daylight saving begins in that night, which ends at 04:00 UTC after 6 h 53 min.
    assert hours.after(utc(28, 12), 7 * 3600) == utc(29, 20, 14)
    assert hours.after(utc(28, 12), 30 * 86400) is None


def test_the_hours_of_a_classs_intents_add_up():
    weekends = Intent(name="weekends", traffic_class="nightly", days="weekends", otherwise="hold")
    hours = opening_hours([NIGHTLY, weekends])["nightly"]
    assert [hours.is_open(utc(day, 12)) for day in (27, 28)] == [False, True]
    with pytest.raises(conflicts.Conflict, match="both hold and refuse"):
        conflicts.check([NIGHTLY, weekends.model_copy(update={"otherwise": "refuse"})])


def test_otherwise_is_shown_where_it_is_stated_and_refused_where_it_could_do_nothing():
    assert NIGHTLY.canonical()["otherwise"] == NIGHTLY.document()["spec"]["otherwise"] == "hold"
    assert "otherwise" not in Intent(name="chat").canonical()
    for fields, cause in ({}, "needs a schedule"), ({"days": "mon", "match": {"port": 22}}, "about packets"):
        with pytest.raises(ValidationError, match=cause):
            Intent(name="a", otherwise="refuse", **fields)
