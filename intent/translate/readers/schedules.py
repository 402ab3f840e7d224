"""The hours and days that a phrase such as "weekdays 9-5 except Friday" leaves, as the schedules of intents."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from intent.errors import InputError
from intent.schedule import DAYS, parse_days, spans
from intent.translate.readers import reach
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Cue, Passage, positions
from intent.translate.scan.tokens import NeedsClarification

_DAY_MINUTES = 24 * 60
_FILLER = f"(?:{lexicon.VAGUE_HOURS}|{lexicon.IN_A_SCHEDULE})"
_NO_SCHEDULE = r"after|before|by|from|since|past|beyond|starting|through|but(?= (?:\w+ )?@when(?: [,.;]|$))"
_JOINED = rf"(?:(?:{_FILLER}|{lexicon.EXCEPT}|{lexicon.EXCEPTED}|,|/|and|or|nor|but|only)(?: |$))*"


class WeeklyHours(NamedTuple):
    """A span of the day, or the whole of it, on some days."""

    days: tuple[str, ...] = DAYS
    when: str = ""


class ScheduleSpan(NamedTuple):
    """A phrase, with the words that turn it round, and the periods in which it holds."""

    start: int
    end: int
    periods: list[WeeklyHours]
    is_exception: bool


def find_schedules(passage: Passage, items: Sequence[int]) -> list[ScheduleSpan]:
    groups: list[list[int]] = []
    for at in passage.of_kind("when"):
        if passage.is_in_a_remark(at, items) or not passage.tokens[at].fields.keys() & {"when", "days"}:
            continue
        last = groups[-1][-1] if groups else 0
        is_joined = groups and at - last < 10 and passage.is_only(_JOINED, last + 1, at)
        if is_joined and reach.are_one_mark(passage, last, at, items):
            groups[-1].append(at)
        else:
            groups.append([at])
    return [_schedule(passage, group, items) for group in groups]


def _schedule(passage: Passage, group: list[int], items: Sequence[int]) -> ScheduleSpan:
    terms: list[tuple[bool, dict[str, list[str]]]] = []  # each is days and spans that hold together, or are left out
    start, end, last_key, is_open = group[0], group[-1] + 1, "", False
    for previous, at in zip([group[0], *group], group, strict=False):
        ((key, value),) = passage.tokens[at].fields.items()
        opening = passage.start_of(
            rf"(?:{lexicon.EXCEPT}|(?:days?|week|always|(?:any)?times?) but|out of)(?: (?!@){_FILLER})*", at
        )
        closing = passage.end_of(rf"(?:(?:{_FILLER}|and|or) )*(?:{lexicon.EXCEPTED})", at)
        start, end = min(start, at if opening is None else opening), max(end, closing or 0)
        is_new = key != last_key and passage.says("and|or|nor", range(previous, at))
        goes_on = is_open and (key == last_key or not passage.says(",", range(previous, at)))
        left_out = opening is not None or closing is not None or goes_on
        if not terms or left_out != terms[-1][0] or is_new or (key != last_key and key in terms[-1][1]):
            terms.append((left_out, {}))
        terms[-1][1].setdefault(key, []).append(value)
        last_key, is_open = key, left_out and closing is None
    lead = passage.start_of(rf"(?:{_NO_SCHEDULE})(?: {_FILLER})*", start)
    if lead is not None or (lead := next(iter(_other_words(passage, start, end, items)), None)) is not None:
        question = "Does {} mean only at the times beside it, or except then? Say it again with: only, or except."
        raise passage.question(question, lead)
    kept, dropped = (
        [period for left_out, term in terms if left_out == side for period in _periods(term)] for side in (False, True)
    )
    return ScheduleSpan(start, end, without(kept or [WeeklyHours()], dropped), not kept)


def _other_words(passage: Passage, start: int, end: int, items: Sequence[int]) -> list[int]:
    """Those that could turn a schedule round, as in "on weekends anything goes" and "sans weekends"."""
    clause = reach.clauses_of(passage, Cue("", start, end))
    if any(at in clause for at in items):
        lead = passage.start_of(rf"(?!{_FILLER} )\w+(?: {_FILLER})*", start)
        return [] if lead is None else passage.strange_words(range(lead, lead + 1))
    known = {*range(start, end), *positions(passage.find(f"{lexicon.BESIDE_A_SCHEDULE}|{_FILLER}"))}
    return [at for at in clause if at not in known and passage.is_only("(?!somename)[a-z ]+", at, at + 1)]


def _periods(term: dict[str, list[str]]) -> list[WeeklyHours]:
    try:
        return [WeeklyHours(parse_days(term.get("days", DAYS)), when) for when in term.get("when", [""])]
    except InputError as error:
        raise NeedsClarification(f"Which days are meant? {error.cause}.") from None


def without(kept: list[WeeklyHours], dropped: list[WeeklyHours]) -> list[WeeklyHours]:
    for each in dropped:
        kept = [rest for period in kept for rest in _difference(period, each) if rest.days]
    if not kept:
        raise NeedsClarification("That leaves no time at all. When should it hold?")
    return kept


def _difference(period: WeeklyHours, dropped: WeeklyHours) -> Iterator[WeeklyHours]:
    yield WeeklyHours(tuple(day for day in period.days if day not in dropped.days), period.when)
    days = tuple(day for day in period.days if day in dropped.days)
    if not dropped.when or not days:
        return
    if days != DAYS and any(each.when[:5] > each.when[6:] > "00:00" for each in (period, dropped)):
        raise NeedsClarification("Those hours cross midnight on some days only. Can you say when it does hold?")
    rest = sorted(spans(_minutes(period.when) & ~_minutes(dropped.when)))
    if days == DAYS and len(rest) > 1 and (rest[0][0], rest[-1][1]) == (0, _DAY_MINUTES):
        rest = [*rest[1:-1], (rest[-1][0], rest[0][1])]
    yield from (WeeklyHours(days, "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in span)) for span in rest)


def _minutes(when: str) -> int:
    """One bit for each minute of a day."""
    start, end = (int(clock[:2]) * 60 + int(clock[3:]) for clock in (when or "00:00-24:00").split("-"))
    return (1 << end) - (1 << start) + ((1 << _DAY_MINUTES) - 1) * (end <= start)
