"""The hours in which a class is served at all, where its intents say `otherwise: hold` or `refuse`."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from intent.schedule import Schedule
from intent.schema import Intent
from intent.vocabulary import Otherwise

_HORIZON = timedelta(days=15)  # a weekly span that daylight saving skips comes a week later


class OpeningHours(NamedTuple):
    """The class is open while any of the schedules is in force."""

    otherwise: Otherwise
    schedules: tuple[Schedule, ...]

    def is_open(self, at: datetime) -> bool:
        return any(schedule.active(at) for schedule in self.schedules)

    def opens_at(self, at: datetime) -> datetime | None:
        """`at` itself, if it is open then."""
        return next((start for start, _ in self._open_stretches(at)), None)

    def after(self, at: datetime, seconds: float) -> datetime | None:
        """When it will have been open for so long, counted from `at`. None if that is weeks away."""
        for start, end in self._open_stretches(at):
            if seconds <= (length_s := (end - start).total_seconds()):
                return start + timedelta(seconds=seconds)
            seconds -= length_s
        return None

    def _open_stretches(self, since: datetime) -> Iterator[tuple[datetime, datetime]]:
        start = since
        while start < since + _HORIZON:
            end = min(schedule.unchanged_until(start) for schedule in self.schedules)
            if self.is_open(start):
                yield start, end
            start = end


def opening_hours(intents: Iterable[Intent]) -> dict[str, OpeningHours]:
    """By class. One that is missing is always open."""
    found: dict[str, OpeningHours] = {}
    for intent in intents:
        if intent.otherwise != "serve":
            earlier = found[intent.traffic_class].schedules if intent.traffic_class in found else ()
            found[intent.traffic_class] = OpeningHours(intent.otherwise, (*earlier, intent.schedule))
    return found
