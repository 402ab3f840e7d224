"""What each tenant has used of the present calendar periods, and which tenants have a count of their own."""

import asyncio
import logging
import sqlite3
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from engine.gateway import limits
from engine.gateway.admission import ledger_file
from engine.gateway.admission.ledger_file import MINUTE_S, LedgerFile, Used
from engine.gateway.admission.tenants import ANONYMOUS, OTHERS, Caller
from engine.knobs import Budget
from engine.reports import traffic_name

_TIDY_EVERY_S = 10
log = logging.getLogger(__name__)


def calendar_period(budget: Budget, now: float) -> tuple[float, float]:
    """When the budget's present period began, and when it ends."""
    hour = datetime.fromtimestamp(now, ZoneInfo(budget.timezone)).replace(minute=0, second=0, microsecond=0)
    if budget.period == "hour":
        return hour.timestamp(), hour.timestamp() + 3600
    day = hour.replace(hour=0, fold=0)
    if budget.period == "day":
        return day.timestamp(), (day + timedelta(days=1)).timestamp()
    month = day.replace(day=1)
    return month.timestamp(), (month + timedelta(days=31)).replace(day=1).timestamp()


@dataclass
class PeriodTotals:
    start: float
    end: float
    whole: Used
    by_tenant: defaultdict[str, Used]

    def add(self, tenant: str, used: Used) -> None:
        self.whole.add(used)
        self.by_tenant[tenant].add(used)

    def of(self, tenant: str | None) -> Used:
        """None stands for the whole class."""
        return self.whole if tenant is None else self.by_tenant.get(tenant) or Used()


class Ledger:
    """Without a `path`, nothing outlasts the process. While the file cannot be written, it counts on in memory."""

    def __init__(self, path: Path | None = None, clock: Callable[[], float] = time.time) -> None:
        self.clock, self._path = clock, path
        self._file: LedgerFile | None = None
        self._unwritten: dict[tuple[str, str, str], tuple[int, Used]] = {}  # each with the minute in which it began
        self._minute = 0
        self._periods: defaultdict[str, dict[tuple[str, str], PeriodTotals]] = defaultdict(dict)
        self._seen_at: defaultdict[str, OrderedDict[str, float]] = defaultdict(OrderedDict)  # the longest unseen first
        self._is_failing = self._is_tidy = False
        self.write()

    def account_name(self, caller: Caller) -> str:
        """Once a class has its fill of tenants, further names share one count, so that none displaces another."""
        seen_at = self._seen_at[caller.traffic_class]
        if not caller.tenant or caller.has_key or caller.tenant in seen_at:
            return caller.tenant or ANONYMOUS
        while seen_at and next(iter(seen_at.values())) < self.clock() - limits.TENANT_KEPT_S:
            seen_at.popitem(last=False)
        return caller.tenant if len(seen_at) < limits.TENANTS else OTHERS

    def enrol(self, traffic_class: str, tenant: str) -> None:
        self._note_seen(traffic_class, tenant, self.clock())

    def add(self, traffic_class: str, tenant: str, used: Used, model: str = "") -> None:
        now = self.clock()
        if (minute := int(now - now % MINUTE_S)) != self._minute:
            self._minute = minute
            self.write()
        self._unwritten.setdefault((traffic_class, tenant, model), (minute, Used()))[1].add(used)
        for traffic in {traffic_class, traffic_name(traffic_class, model)}:
            for totals in self._periods[traffic].values():
                if totals.start <= now < totals.end:
                    totals.add(tenant, used)

    def totals(self, traffic_class: str, budget: Budget) -> PeriodTotals:
        """All that a class or `traffic_name` has used in the present period, also before it had the budget."""
        known, key, now = self._periods[traffic_class], (budget.period, budget.timezone), self.clock()
        if key not in known or not known[key].start <= now < known[key].end:
            known[key] = self._read(traffic_class, *calendar_period(budget, now))
        return known[key]

    def keep_only(self, classes: set[str]) -> None:
        for name in self._periods.keys() - classes:
            del self._periods[name]

    def write(self) -> None:
        try:
            file = self._file or self._open()
            if self._unwritten:
                file.add((minute, *key, used) for key, (minute, used) in self._unwritten.items())
                self._unwritten.clear()
                self._is_failing = self._is_tidy = False
        except sqlite3.Error as error:
            self._note_failure(error)

    def close(self) -> None:
        self.write()
        if self._file:
            self._file.close()
            self._file = None

    async def keep_tidy(self) -> None:
        while self._path:
            await asyncio.sleep(_TIDY_EVERY_S)
            if self._file and not self._is_tidy:
                self._is_tidy = True
                try:
                    await asyncio.to_thread(ledger_file.tidy, self._path, self.clock())
                except sqlite3.Error as error:
                    self._note_failure(error)

    def _open(self) -> LedgerFile:
        file = LedgerFile(self._path)
        try:
            seen = file.last_seen(self.clock() - limits.TENANT_KEPT_S)
        except sqlite3.Error:
            file.close()
            raise
        for traffic_class, tenant, at in seen:
            self._note_seen(traffic_class, tenant, at)
        self._file = file
        self._periods.clear()
        return file

    def _note_seen(self, traffic_class: str, tenant: str, at: float) -> None:
        if tenant not in (ANONYMOUS, OTHERS):
            self._seen_at[traffic_class][tenant] = at
            self._seen_at[traffic_class].move_to_end(tenant)

    def _read(self, traffic_class: str, start: float, end: float) -> PeriodTotals:
        totals = PeriodTotals(start, end, Used(), defaultdict(Used))
        try:
            for tenant, used in (self._file.totals(traffic_class, start, end) if self._file else {}).items():
                totals.add(tenant, used)
        except sqlite3.Error as error:
            self._note_failure(error)
        for (name, tenant, model), (minute, used) in self._unwritten.items():
            if traffic_class in (name, traffic_name(name, model)) and start <= minute < end:
                totals.add(tenant, used)
        return totals

    def _note_failure(self, error: sqlite3.Error) -> None:
        code = getattr(error, "sqlite_errorcode", None)
        if self._path and not self._file and code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            log.error("%s is damaged (%s), so it is set aside and the tenants' counts start anew", self._path, error)
            ledger_file.set_aside(self._path)
        elif code != sqlite3.SQLITE_BUSY and not self._is_failing:  # it is busy while it is being tidied
            log.error("can't use %s (%s), so a restart would lose the tenants' counts", self._path, error)
            self._is_failing = True
