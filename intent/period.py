"""A stretch of the past, as `--since` and `--until` state it."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from intent.errors import InputError, quoted
from intent.units import parse_duration, plain

EARLIEST, LATEST = datetime(1970, 1, 2, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_LONGEST_AGO_S = 36500 * 86400


def read_time(text: str) -> timedelta | datetime:
    """How long ago, or a time in ISO 8601, which may lack its zone."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(plain(text).strip().upper())
        if EARLIEST.year < moment.year < LATEST.year:
            return moment
    with suppress(InputError):
        if 0 <= (seconds := parse_duration(text)) <= _LONGEST_AGO_S:
            return timedelta(seconds=seconds)
    raise InputError(f"{quoted(text)} is neither a duration nor a time; write it like 12h, 30d or 2026-03-02T08:00")


class Period(NamedTuple):
    """In UTC. The start is included and the end is not."""

    since: datetime = EARLIEST
    until: datetime = LATEST

    @classmethod
    def read(cls, since: str | None, until: str | None, now: datetime) -> Self:
        """A time with no zone is in UTC."""
        period = cls(
            EARLIEST if since is None else moment_at(since, now), LATEST if until is None else moment_at(until, now)
        )
        if period.since >= period.until:
            raise InputError(f"since ({quoted(since)}) is not before until ({quoted(until)}); a duration is a time ago")
        return period


ALWAYS = Period()


def moment_at(text: str, now: datetime) -> datetime:
    time = read_time(text)
    return now - time if isinstance(time, timedelta) else time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
