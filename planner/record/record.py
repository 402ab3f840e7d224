"""Books each round of reports, and reads any stretch of the past.

The record has a clock of its own: the monotonic one, plus an offset that a restart carries on. So setting the system's
clock moves no window. That clock only says how long the machine was off, and what to call a time.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache, partial
from itertools import takewhile

from msgspec.structs import replace

from enforcers.config import link_target, worker_target
from engine.reports import Cursor, GatewayReport, traffic_name, traffic_names
from planner.metrics import pressure, tally
from planner.metrics.recent import Reports
from planner.metrics.tally import Counts, Tally
from planner.model.clock import Clock
from planner.model.site import Site
from planner.record import packing, spans
from planner.record.archive import Archive, Bookmark, Contact, Gap, NullArchive
from planner.record.outages import Outages
from planner.record.packing import Packed
from planner.record.rollups import Rollups
from planner.record.stretch import CLUSTER, Stretch, queue_subject, target_subject

STORE_EVERY_S = 5.0
FIRST_SEEN_KEPT = 2000
HANDOVER_S = 30.0  # a gateway that takes longer to follow one that stepped aside has caused an outage
_RATES_OVER_S = (10, 60, 600)  # a class's recent rate is over the first of these that holds enough arrivals
_ENOUGH_ARRIVALS = 10


class Record:
    """`boot` names this run of the machine, where that can be known."""

    def __init__(self, clock: Clock, archive: Archive | None = None, boot: str = "") -> None:
        self._clock, archive = clock, archive or NullArchive()
        wall = clock.now().timestamp()
        began = int(wall) - 1
        mark = archive.bookmark() or Bookmark(began=began, at=began, wall=began, offset=0, boot="", rolled=began)
        self._offset = self._offset_before = mark.offset
        if not boot or boot != mark.boot or self.now < mark.at:
            resumed = mark.at - clock.monotonic()
            self._offset = max(round(resumed + wall - mark.wall), math.ceil(resumed))
        self.began, self._first_seen, self._boot = mark.began, mark.first_seen, boot
        self._down_at = mark.down_at and min(mark.at + max(mark.down_at - mark.wall, 0), self.now)
        self.rollups = Rollups(archive, mark.rolled)
        self._outages = Outages(archive.gaps(), mark.contact, self._rates_before)
        self._booked_at, self._stored_at, self._has_looked = self.now, -math.inf, False
        self._stepped_aside: str | None = None  # the run of the last gateway that did
        self._totals: dict[int, dict[str, Tally]] = {}  # by the edge from which they run
        self._windows: dict[int, Stretch] = {}
        self._decoded = cache(packing.decode)

    @property
    def now(self) -> float:
        return self._clock.monotonic() + self._offset

    @property
    def cursor(self) -> Cursor:
        return self._outages.contact.cursor if self._outages.contact else Cursor()

    def time_of(self, moment: datetime) -> float:
        return self.now + (moment - self._clock.now()).total_seconds()

    def moment_of(self, time: float) -> datetime:
        return datetime.fromtimestamp(round(time) + round(self._clock.now().timestamp() - self.now), UTC)

    def add(self, site: Site, reports: Reports) -> list[Gap]:
        """Once a second. Returns the gaps that have just ended."""
        self._totals = {edge: totals for edge, totals in self._totals.items() if edge in self._windows}
        self._windows, self._booked_at = {}, self.now
        self._decoded.cache_clear()
        gaps_before = self._outages.closed[-1] if self._outages.closed else None
        if reports.last_report:
            self._hear_last(reports.last_report)
        if self._down_at and not self._has_looked:
            self._stopped_at(self._down_at, is_lost=True)
        if reports.gateway:
            self._note_handover(reports.gateway)
            self._hear(reports.gateway, self._offset)
        else:
            self._outages.silence()
        self._has_looked = True
        self._book(int(self._booked_at), _of_round(site, reports))
        self.rollups.roll(int(self._booked_at))
        if self._booked_at - self._stored_at >= STORE_EVERY_S:
            self._store()
        return list(takewhile(lambda gap: gap is not gaps_before, reversed(self._outages.closed)))[::-1]

    def stop(self) -> None:
        """What follows is a stop on purpose. An outage that goes on is charged up to here."""
        self._stopped_at(self.now, is_lost=self._outages.ongoing(self.now) is not None)
        self._store()

    def _stopped_at(self, at: float, is_lost: bool) -> None:
        if self._outages.contact and not self._outages.contact.ended:
            if is_lost:
                self._fail(self._outages.end(at))
            self._outages.contact.ended = "stopped"

    def window(self, seconds: float) -> Stretch:
        """Up to the last round of reports. For the control loop's thread alone."""
        now = self._booked_at
        edge, _ = spans.widened(now - seconds, now, now)
        if edge not in self._windows:
            rollups = cache(lambda: self.rollups.between(edge, int(now) + 1))
            totals = self._totals.setdefault(edge, {})

            def total(subject: str) -> Tally:
                if subject not in totals:
                    found = (self._decoded(rollup.body).get(subject) for rollup in rollups())
                    totals[subject] = packing.unpack(packing.summed([each for each in found if each]))
                return totals[subject]

            self._windows[edge] = Stretch(max(edge, self.began), now, total, self._outages.closed, self._first_seen)
        return self._windows[edge]

    def retained(self, since: float, until: float) -> tuple[int, int]:
        """The part of that range that the record can still hold, widened to whole rollups."""
        now = self.now
        return spans.widened(max(since, now - spans.AGES[spans.DAY]), min(until, now), now)

    def stretch(self, start: int, end: int, totals: Mapping[str, Packed]) -> Stretch:
        """Of those `totals`, with an outage that goes on. For any thread."""
        total = cache(lambda subject: packing.unpack(totals.get(subject) or Packed()))
        return Stretch(max(start, self.began), min(end, self.now), total, self.gaps(), self._first_seen)

    def gaps(self) -> list[Gap]:
        return [*self._outages.closed, *filter(None, [self._outages.ongoing(self.now)])]

    def _hear_last(self, report: GatewayReport) -> None:
        """A gateway that was told to stop while no control plane ran was stopped on purpose."""
        if report.cursor.run == self.cursor.run and (contact := self._outages.contact):
            offset = self._offset if self._has_looked else self._offset_before
            if contact.at < report.now + offset <= self._booked_at:
                self._hear(replace(report, seconds=self.cursor.unheard(report.cursor.run, report.seconds)), offset)
                self._outages.contact.ended = None if self._has_looked else "stopped"
                self._stepped_aside = report.cursor.run if report.steps_aside else None

    def _note_handover(self, report: GatewayReport) -> None:
        """Requests that waited for the next gateway are counted by it, so none is estimated for the time between."""
        contact = self._outages.contact
        follows = contact and contact.cursor.run == self._stepped_aside != report.cursor.run
        if contact and follows and self.now - contact.at <= HANDOVER_S:
            contact.ended = "stopped"

    def _hear(self, report: GatewayReport, offset: int) -> None:
        by_second: defaultdict[int, defaultdict[str, Tally]] = defaultdict(partial(defaultdict, Tally))
        for second in report.seconds:
            for name in traffic_names(second):
                by_second[second.booked + offset][name].add(tally.of_requests(second))
                if name not in self._first_seen:
                    known = list(self._first_seen.items())[1 - FIRST_SEEN_KEPT :]
                    self._first_seen = {**dict(known), name: second.second + offset}
        self._fail(self._outages.hear(report, offset))
        for at, tallies in by_second.items():
            self._book(at, tallies)

    def _fail(self, lost: Contact | None) -> None:
        if lost and lost.open:
            cut = {name: Counts(failed=n, unanswered=lost.unanswered.get(name, 0)) for name, n in lost.open.items()}
            self._book(int(lost.at), {name: Tally(counts) for name, counts in cut.items()})

    def _book(self, at: int, tallies: Mapping[str, Tally]) -> None:
        if not (tallies := {subject: each for subject, each in tallies.items() if each != Tally()}):
            return
        self.rollups.book(at, {subject: packing.pack(each) for subject, each in tallies.items()})
        for edge, totals in self._totals.items():
            for subject in tallies.keys() & totals.keys() if at >= edge else ():
                totals[subject].add(tallies[subject])

    def _rates_before(self, at: float) -> dict[str, float]:
        rates: dict[str, float] = {}
        for seconds in reversed(_RATES_OVER_S):
            start, end = spans.widened(at - seconds, at, at)
            totals = packing.total(self.rollups.between(start, end))
            for name, total in totals.items():
                arrived = total.counts.get("arrived", 0) - total.counts.get("limited", 0)
                if arrived >= (_ENOUGH_ARRIVALS if name in rates else 1):
                    rates[name] = arrived / max(at - max(start, self._first_seen.get(name, start)), _RATES_OVER_S[0])
        return rates

    def _store(self) -> None:
        self._stored_at = self.now
        bookmark = Bookmark(
            began=self.began,
            at=self.now,
            wall=self._clock.now().timestamp(),
            offset=self._offset,
            boot=self._boot,
            rolled=self.rollups.rolled,
            contact=self._outages.contact,
            first_seen=self._first_seen,
        )
        if self.rollups.store(bookmark, self._outages.unstored):
            self._outages.unstored.clear()


def _of_round(site: Site, reports: Reports) -> dict[str, Tally]:
    """All but the gateway's seconds, which say for themselves when they were."""
    workers = {name: [report] for name, report in reports.workers.items()}
    classes = {name for report in reports.workers.values() for name in report.classes}
    found = defaultdict[str, Tally](Tally)
    for model in ["", *(site.pools if site.has_several_models else ())]:
        found |= {(name := traffic_name(each, model)): tally.of_engines(site, workers, name) for each in classes}
        found[traffic_name(CLUSTER, model)] = tally.of_cluster(site, workers, model)
    if reports.gateway:
        found[CLUSTER].counts["reports"] = 1
        for name in {name for request in reports.gateway.in_flight for name in traffic_names(request)}:
            found[name].counts["busy_reports"] = 1
        for name, levels in reports.gateway.levels.items():
            found[name].peaks |= {level: value for level, value in levels.items() if value}
    for link, report in reports.links.items():
        found |= {queue_subject(link, name): tally.of_queue([report], name) for name in report.classes}
    for subject, more in _of_pressure(site, reports):
        found[subject].add(more)
    return found


def _of_pressure(site: Site, reports: Reports) -> Iterator[tuple[str, Tally]]:
    yield from pressure.of_exposure(reports.workers.values()).items()
    for link, report in reports.links.items():
        yield target_subject(link_target(link)), pressure.of_link(report)
    if reports.gateway is None:  # then a silent worker is more likely to be cut off than lost
        return
    for name, info in site.workers.items():
        if info.role != "spare":
            yield target_subject(worker_target(name)), pressure.of_worker(site, name, reports.workers.get(name))
    by_class = defaultdict(list)
    for request in reports.gateway.in_flight:
        by_class[request.traffic_class].append(request)
    for name, requests in by_class.items():
        yield name, pressure.of_open_requests(requests)
