"""The clusters that have been in force, in the database."""

from typing import Any

from sqlmodel import col, delete, select

from intent.cluster.difference import Difference
from setpoint.schemas import Revision
from setpoint.storage.store import LARGEST_ID, Store, timestamp
from setpoint.storage.tables import REVISIONS_KEPT, RevisionRow


class Revisions:
    def __init__(self, store: Store) -> None:
        self._database = store.database

    def latest(self, limit: int, before: int = LARGEST_ID) -> list[Revision]:
        """Oldest first."""
        number = col(RevisionRow.id)
        with self._database.session() as session:
            rows = session.exec(select(RevisionRow).where(number < before).order_by(number.desc()).limit(limit))
            return [Revision.model_validate(row.body | {"id": row.id}) for row in rows][::-1]

    def file_digest(self) -> str | None:
        """Of the file with which `serve` was running when the latest revision was made."""
        with self._database.session() as session:
            return session.exec(select(RevisionRow.file_digest).order_by(col(RevisionRow.id).desc())).first()

    def add(self, spec: dict[str, Any], changes: list[Difference], by: str | None, file_digest: str) -> Revision:
        """Raises StoreError."""
        body = {"at": timestamp(), "by": by, "changes": [each.model_dump() for each in changes], "spec": spec}
        row = RevisionRow(file_digest=file_digest, body=body)
        with self._database.session() as session:
            session.add(row)
            session.flush()
            session.exec(delete(RevisionRow).where(col(RevisionRow.id) <= (row.id or 0) - REVISIONS_KEPT))
        return Revision.model_validate(body | {"id": row.id})
