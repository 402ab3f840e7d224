"""Who changed what, and when."""

import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import JSON, Column
from sqlmodel import Field, SQLModel, col, delete, select

from planner.overview import Identity
from setpoint.api.models import AuditEntry
from setpoint.store import LARGEST_ID, Store, StoreError

ENTRIES_KEPT = 100_000
log = logging.getLogger(__name__)


class Deed(NamedTuple):
    action: str
    subject: str
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None


class _AuditRow(SQLModel, table=True):
    __tablename__ = "audit"
    id: int | None = Field(default=None, primary_key=True)
    body: dict[str, Any] = Field(sa_column=Column(JSON, nullable=False))


class Audit:
    def __init__(self, store: Store) -> None:
        self._store = store

    def record(self, by: Identity, deeds: Iterable[Deed]) -> None:
        """The change is made by now, so a failure to store this is logged and does not fail the request."""
        who = {"at": datetime.now(UTC).isoformat(timespec="milliseconds"), "by": by.name, "role": by.role}
        rows = []
        for deed in deeds:
            fields = {"by": by.name, "role": by.role, "action": deed.action, "subject": deed.subject}
            log.info("%s: %s %s", by.name, deed.action, deed.subject, extra={"fields": fields})
            rows.append(_AuditRow(body=who | deed._asdict()))
        if not rows:
            return
        try:
            with self._store.session() as session:
                session.add_all(rows)
                session.flush()
                session.exec(delete(_AuditRow).where(col(_AuditRow.id) <= (rows[-1].id or 0) - ENTRIES_KEPT))
        except StoreError as error:
            log.error("the audit record could not be written: %s", error)

    def latest(self, limit: int, before: int = LARGEST_ID) -> list[AuditEntry]:
        """Oldest first."""
        number = col(_AuditRow.id)
        with self._store.session() as session:
            rows = session.exec(select(_AuditRow).where(number < before).order_by(number.desc()).limit(limit))
            return [AuditEntry.model_validate(row.body | {"id": row.id}) for row in rows][::-1]
