"""What each tenant has used, in an SQLite file. The gateway writes it, and the control plane reads it."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from engine.reports import class_of, model_of, traffic_name

MINUTE_S, _DAY_S = 60, 86400
KEPT_S = 400 * _DAY_S
# Rows older than the first number are merged into spans of the second. Local days begin on a quarter hour.
_COARSENING = ((2 * _DAY_S, 15 * MINUTE_S), (35 * _DAY_S, _DAY_S))
_CREATE = """CREATE TABLE IF NOT EXISTS used (
    span INTEGER, start INTEGER, class TEXT, tenant TEXT, model TEXT,
    requests INTEGER, prompt_tokens INTEGER, output_tokens INTEGER, usd REAL,
    PRIMARY KEY (span, start, class, tenant, model)
) WITHOUT ROWID"""
_ADDING = """ON CONFLICT DO UPDATE SET requests = requests + excluded.requests, usd = usd + excluded.usd,
    prompt_tokens = prompt_tokens + excluded.prompt_tokens, output_tokens = output_tokens + excluded.output_tokens"""
_SUMS = "sum(requests), sum(prompt_tokens), sum(output_tokens), sum(usd)"
_SPANS = f"span IN ({MINUTE_S}, {', '.join(str(span) for _, span in _COARSENING)})"  # lets SQLite use the key
_TIDY_WAIT_S = 5


@dataclass(slots=True)
class Used:
    requests: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0

    def add(self, other: "Used") -> None:
        self.requests += other.requests
        self.prompt_tokens += other.prompt_tokens
        self.output_tokens += other.output_tokens
        self.usd += other.usd

    def of(self, metric: str) -> float:
        """In the unit of a budget on that metric."""
        return self.usd if metric == "spend" else self.prompt_tokens + self.output_tokens


class LedgerFile:
    """Every method may raise sqlite3.Error. A write outlasts the process, and never waits for a lock or an fsync."""

    def __init__(self, path: Path | None) -> None:
        self._db = sqlite3.connect(path or ":memory:", timeout=0, check_same_thread=False)
        try:
            for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "wal_autocheckpoint = 0"):
                self._db.execute(f"PRAGMA {pragma}")
            self._db.execute(_CREATE)
        except sqlite3.Error:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def add(self, rows: Iterable[tuple[int, str, str, str, Used]]) -> None:
        """Each with the start of its minute, its class, its tenant and its model. All are written, or none."""
        values = [(*key, used.requests, used.prompt_tokens, used.output_tokens, used.usd) for *key, used in rows]
        with self._db:
            self._db.executemany(f"INSERT INTO used VALUES ({MINUTE_S}, ?, ?, ?, ?, ?, ?, ?, ?) {_ADDING}", values)

    def totals(self, traffic: str, since: float, until: float) -> dict[str, Used]:
        """By tenant, of a class or a `traffic_name`."""
        query = f"""SELECT tenant, {_SUMS} FROM used
            WHERE {_SPANS} AND start >= ? AND start < ? AND class = ? AND ? IN ('', model) GROUP BY 1"""
        rows = self._db.execute(query, (since, until, class_of(traffic), model_of(traffic)))
        return {tenant: Used(*sums) for tenant, *sums in rows}

    def last_seen(self, since: float) -> list[tuple[str, str, int]]:
        """Class, tenant and time, the longest unseen first."""
        query = f"SELECT class, tenant, max(start) FROM used WHERE {_SPANS} AND start >= ? GROUP BY 1, 2 ORDER BY 3"
        return self._db.execute(query, (since,)).fetchall()


def read(path: Path, since: float, until: float, by_model: bool = False) -> dict[str, dict[str, Used]]:
    """By class and tenant, from every row that overlaps the range. `by_model`, each class is a `traffic_name`."""
    found: dict[str, dict[str, Used]] = {}
    if not path.exists():
        return found
    query = f"""SELECT class, {"model" if by_model else "NULL"}, tenant, {_SUMS} FROM used
        WHERE {_SPANS} AND start > :since - {_DAY_S} AND start + span > :since AND start < :until GROUP BY 1, 2, 3"""
    with closing(sqlite3.connect(path, timeout=_TIDY_WAIT_S)) as db:
        has_table = db.execute("SELECT 1 FROM sqlite_schema").fetchone()
        for name, model, tenant, *sums in db.execute(query, {"since": since, "until": until}) if has_table else ():
            found.setdefault(traffic_name(name, model), {})[tenant] = Used(*sums)
    return found


def set_aside(path: Path) -> None:
    """With its journal, which SQLite would otherwise replay into the next file."""
    for suffix in "-wal", "-shm", "":
        with suppress(OSError):
            Path(f"{path}{suffix}").replace(f"{path}.damaged{suffix}")


def tidy(path: Path, now: float) -> None:
    """Merge and delete old rows, and sync the file to the disk. It may take a while, so give it a thread."""
    with closing(sqlite3.connect(path, timeout=_TIDY_WAIT_S)) as db:
        span = MINUTE_S
        with db:
            for age_s, coarser in _COARSENING:
                old = f"FROM used WHERE span = {span} AND start < {int(now - age_s)}"
                keys = f"{coarser}, start - start % {coarser}, class, tenant, model"
                merged = f"SELECT {keys}, {_SUMS} {old} GROUP BY 2, 3, 4, 5"
                db.execute(f"INSERT INTO used {merged} {_ADDING}")
                db.execute(f"DELETE {old}")
                span = coarser
            db.execute("DELETE FROM used WHERE span = ? AND start < ?", (span, now - KEPT_S))
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")  # does most of the work while the gateway can still write
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
