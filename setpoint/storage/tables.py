"""The tables. A change to one, or to what an old release could not read in a `body`, needs a migration."""

from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel

EVENTS_KEPT = 10_000
PLANS_KEPT = 10_000
AUDIT_ENTRIES_KEPT = 100_000
READINGS_KEPT = 10_000
REVISIONS_KEPT = 100


class IntentRow(SQLModel, table=True):
    __tablename__ = "intent"
    name: str = Field(primary_key=True)
    generation: int
    body: dict[str, Any] = Field(sa_type=JSON)


class PlanRow(SQLModel, table=True):
    __tablename__ = "plan"
    id: int = Field(primary_key=True)
    body: dict[str, Any] = Field(sa_type=JSON)


class PlannerRow(SQLModel, table=True):
    __tablename__ = "planner"
    id: int = Field(default=1, primary_key=True)
    body: dict[str, Any] = Field(sa_type=JSON)


class EventRow(SQLModel, table=True):
    __tablename__ = "event"
    id: int | None = Field(default=None, primary_key=True)
    at: str
    kind: str
    message: str


class AuditRow(SQLModel, table=True):
    __tablename__ = "audit"
    id: int | None = Field(default=None, primary_key=True)
    body: dict[str, Any] = Field(sa_type=JSON)


class CorrectionRow(SQLModel, table=True):
    __tablename__ = "correction"
    __table_args__ = {"sqlite_autoincrement": True}  # the number of a forgotten one is not used again
    id: int | None = Field(default=None, primary_key=True)
    at: str
    by: str
    text: str = Field(unique=True)
    body: dict[str, Any] = Field(sa_type=JSON)


class ReadingRow(SQLModel, table=True):
    """What a `text` intent was read as, by a digest of the intent as it was written."""

    __tablename__ = "reading"
    written: str = Field(primary_key=True)
    body: dict[str, Any] = Field(sa_type=JSON)


class CredentialRow(SQLModel, table=True):
    """A revoked one stays, so that a name in the audit record means one holder for good."""

    __tablename__ = "credential"
    kind: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    grant: str  # a role or a class
    digest: str
    created_at: str
    revoked_at: str | None = None
    expires_at: str | None = None
    models: str | None = None  # to which a key is limited, with spaces between them


class RollupRow(SQLModel, table=True):
    """`planner.record.packing` has the form of its body."""

    __tablename__ = "rollup"
    __table_args__ = (Index("rollup_by_time", "span", "start"),)
    id: int | None = Field(default=None, primary_key=True)
    span: int
    start: int
    body: bytes


class GapRow(SQLModel, table=True):
    __tablename__ = "gap"
    id: int | None = Field(default=None, primary_key=True)
    body: dict[str, Any] = Field(sa_type=JSON)


class BookmarkRow(SQLModel, table=True):
    __tablename__ = "bookmark"
    id: int = Field(default=1, primary_key=True)
    body: dict[str, Any] = Field(sa_type=JSON)


class RevisionRow(SQLModel, table=True):
    """A cluster that has been in force."""

    __tablename__ = "revision"
    id: int | None = Field(default=None, primary_key=True)
    file_digest: str  # of the cluster that `serve` had been given
    body: dict[str, Any] = Field(sa_type=JSON)


KEPT: dict[type[SQLModel], int] = {
    EventRow: EVENTS_KEPT,
    PlanRow: PLANS_KEPT,
    AuditRow: AUDIT_ENTRIES_KEPT,
    ReadingRow: READINGS_KEPT,
}
"""How many of the latest rows stay."""

RecordRow = PlanRow | PlannerRow | EventRow | AuditRow | ReadingRow
"""A row that tells of something that has happened, whether or not it can be written."""
