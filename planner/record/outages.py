"""The times in which the gateway saw nothing, and what they are taken to have cost."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator

from engine.reports import GatewayReport, traffic_names
from planner.record.archive import Contact, Gap

GAPS_KEPT = 2000
SILENT_S = 5.0  # an outage that goes on is named after this long
Rates = Callable[[float], dict[str, float]]


class Outages:
    """`rates` gives each class's arrival rate just before a time."""

    def __init__(self, gaps: Iterable[Gap], contact: Contact | None, rates: Rates) -> None:
        self.closed = deque(gaps, GAPS_KEPT)
        self.unstored: deque[Gap] = deque(maxlen=GAPS_KEPT)
        self.contact = contact
        self._rates = rates
        self._recent_rates: dict[str, float] | None = None  # set while the gateway is silent

    def silence(self) -> None:
        if self.contact and self._recent_rates is None:
            self._recent_rates = self._rates(self.contact.at)

    def ongoing(self, now: float) -> Gap | None:
        """It is not booked: a gateway that answers again has all its counts."""
        is_silent = self.contact and self._recent_rates is not None and now - self.contact.at >= SILENT_S
        return self._gap(self.contact, now) if self.contact and is_silent else None

    def hear(self, report: GatewayReport, offset: int) -> Contact | None:
        """Returns the last contact with a gateway that has since been lost."""
        before, at, lost = self.contact, report.now + offset, None
        if before and before.cursor.run != report.cursor.run:
            lost = self.end(at)
        for start, end in report.pauses:
            if not before or end + offset > before.at:
                self._add(Gap(start=start + offset, end=end + offset, cause="paused"))
        self.contact = Contact(
            at=at,
            cursor=report.cursor,
            open=Counter(name for each in report.in_flight for name in traffic_names(each)),
            unanswered=Counter(
                name for each in report.in_flight if each.last_token_at is None for name in traffic_names(each)
            ),
        )
        self._recent_rates = None
        return lost

    def end(self, now: float) -> Contact | None:
        """The gateway that was last heard is gone. Returns that contact, unless it went on purpose."""
        if (before := self.contact) is None:
            return None
        self.silence()
        self._add(self._gap(before, max(now, before.at)))
        self.contact = Contact(at=now, cursor=before.cursor)
        return None if before.ended else before

    def _gap(self, since: Contact, end: float) -> Gap:
        if since.ended:
            return Gap(start=since.at, end=end, cause=since.ended)
        return Gap(start=since.at, end=end, cause="lost", rates=self._recent_rates or {}, cut=since.open)

    def _add(self, gap: Gap) -> None:
        self.closed.append(gap)
        self.unstored.append(gap)


def overlaps(gaps: Iterable[Gap], start: float, end: float) -> Iterator[tuple[Gap, float]]:
    """Each gap that reaches into the stretch, and by how many seconds."""
    for gap in gaps:
        if (seconds := min(gap.end, end) - max(gap.start, start)) > 0:
            yield gap, seconds


def estimated(gaps: Iterable[Gap], start: float, end: float) -> Counter[str]:
    """By class, the requests that would have come while the gateway was lost."""
    found: Counter[str] = Counter()
    for gap, seconds in overlaps(gaps, start, end):
        found.update({name: math.ceil(rate * seconds) for name, rate in gap.rates.items()})
    return found
