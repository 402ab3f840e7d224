"""Who changed what, and when."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlmodel import col, func, select

from intent.period import ALWAYS, Period
from planner.api.overview import Identity
from setpoint.schemas import AuditEntry
from setpoint.storage.store import LARGEST_ID, Store, during, timestamp
from setpoint.storage.tables import AuditRow

log = logging.getLogger(__name__)


class AuditAction(NamedTuple):
    action: str
    subject: str
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None


class Audit:
    def __init__(self, store: Store) -> None:
        self._database = store.database

    def record(self, by: Identity, entries: Iterable[AuditAction]) -> None:
        who = {"at": timestamp(), "by": by.name, "role": by.role}
        rows = []
        for entry in entries:
            fields = {"by": by.name, "role": by.role, "action": entry.action, "subject": entry.subject}
            log.info("%s: %s %s", by.name, entry.action, entry.subject, extra={"fields": fields})
            rows.append(AuditRow(body=who | entry._asdict()))
        self._database.keep(*rows)

    def latest(self, limit: int, before: int = LARGEST_ID, period: Period = ALWAYS) -> list[AuditEntry]:
        """Oldest first."""
        number = col(AuditRow.id)
        with self._database.session() as session:
            wanted = number < before, during(func.json_extract(AuditRow.body, "$.at"), period)
            rows = session.exec(select(AuditRow).where(*wanted).order_by(number.desc()).limit(limit))
            return [AuditEntry.model_validate(row.body | {"id": row.id}) for row in rows][::-1]
