"""Intents, plans, events and the planner's settings, in SQLite."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Column, text
from sqlalchemy.exc import DBAPIError
from sqlmodel import Field, Session, SQLModel, col, create_engine, delete, select

from intent.schema import Intent
from planner.memory import PlannerState, StoredIntent
from planner.overview import Event
from planner.plan import Plan

FORMAT_VERSION = 1
EVENTS_KEPT = 10_000
LARGEST_ID = 2**53 - 1  # exact in every reader of JSON
log = logging.getLogger(__name__)


class StoreError(OSError):
    """The database could not be read or written. A failed write changed nothing."""


class Missing(LookupError):
    """What a request names does not exist."""


class _IntentRow(SQLModel, table=True):
    __tablename__ = "intent"
    name: str = Field(primary_key=True)
    generation: int
    body: dict[str, Any] = Field(sa_column=Column(JSON, nullable=False))


class _PlanRow(SQLModel, table=True):
    __tablename__ = "plan"
    id: int | None = Field(default=None, primary_key=True)
    body: dict[str, Any] = Field(sa_column=Column(JSON, nullable=False))


class _PlannerRow(SQLModel, table=True):
    __tablename__ = "planner"
    id: int = Field(default=1, primary_key=True)
    body: dict[str, Any] = Field(sa_column=Column(JSON, nullable=False))


class _EventRow(SQLModel, table=True):
    __tablename__ = "event"
    id: int | None = Field(default=None, primary_key=True)
    at: str
    kind: str
    message: str


class Store:
    """Every method is one transaction, and may be called from any thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            path.touch(0o600)  # SQLite gives its other files the same mode
        self._engine = create_engine(f"sqlite:///{path.name}", creator=lambda: _connect(path))
        with self.session() as session:
            version = session.connection().execute(text("PRAGMA user_version")).scalar_one()
            if version > FORMAT_VERSION:
                raise StoreError(f"{path} was written by a newer Setpoint (format {version}); upgrade to open it")
            SQLModel.metadata.create_all(session.connection())
            session.connection().execute(text(f"PRAGMA user_version = {FORMAT_VERSION}"))

    @contextmanager
    def session(self) -> Iterator[Session]:
        try:
            with Session(self._engine, expire_on_commit=False) as session, session.begin():
                yield session
        except DBAPIError as error:
            raise StoreError(f"{self._path}: {error.orig}") from error

    def close(self) -> None:
        self._engine.dispose()

    def intents(self) -> list[StoredIntent]:
        with self.session() as session:
            rows = session.exec(select(_IntentRow).order_by(_IntentRow.name))
            return [StoredIntent(Intent.model_validate(row.body), row.generation) for row in rows]

    def save_intents(self, changed: Iterable[StoredIntent], deleted: Iterable[str]) -> None:
        with self.session() as session:
            for intent, generation in changed:
                session.merge(_IntentRow(name=intent.name, generation=generation, body=intent.model_dump(mode="json")))
            session.exec(delete(_IntentRow).where(col(_IntentRow.name).in_(list(deleted))))

    def state(self) -> PlannerState:
        with self.session() as session:
            row = session.get(_PlannerRow, 1)
            return PlannerState.model_validate(row.body) if row else PlannerState()

    def save(self, state: PlannerState, plan: Plan | None = None) -> None:
        """The planner's state, together with the plan that led to it. A new plan is given its id."""
        with self.session() as session:
            session.merge(_PlannerRow(body=state.model_dump(mode="json")))
            if plan is not None:
                row = session.merge(_PlanRow(id=plan.id or None, body=plan.model_dump(mode="json", exclude={"id"})))
                session.flush()
                plan.id = row.id or 0

    def plans(self, limit: int, before: int = LARGEST_ID) -> list[Plan]:
        """The latest ones, oldest first."""
        number = col(_PlanRow.id)
        with self.session() as session:
            rows = session.exec(select(_PlanRow).where(number < before).order_by(number.desc()).limit(limit))
            return [_plan(row) for row in rows][::-1]

    def plan(self, plan_id: int) -> Plan | None:
        with self.session() as session:
            row = session.get(_PlanRow, plan_id)
            return _plan(row) if row else None

    def record(self, kind: str, message: str) -> None:
        """An event, which is logged too."""
        level = logging.WARNING if kind in ("process", "webhook") else logging.INFO
        log.log(level, "%s", message, extra={"fields": {"event": kind}})
        with self.session() as session:
            row = _EventRow(at=datetime.now(UTC).isoformat(timespec="milliseconds"), kind=kind, message=message)
            session.add(row)
            session.flush()
            session.exec(delete(_EventRow).where(col(_EventRow.id) <= (row.id or 0) - EVENTS_KEPT))

    def events(self, after: int, limit: int = 500) -> list[Event]:
        """The first ones that follow `after`."""
        number = col(_EventRow.id)
        with self.session() as session:
            rows = session.exec(select(_EventRow).where(number > after).order_by(number).limit(limit))
            return [Event.model_validate(row.model_dump()) for row in rows]

    def latest_events(self, limit: int, after: int = 0, before: int = LARGEST_ID) -> list[Event]:
        """Oldest first."""
        number = col(_EventRow.id)
        with self.session() as session:
            between = select(_EventRow).where(number > after, number < before)
            rows = session.exec(between.order_by(number.desc()).limit(limit))
            return [Event.model_validate(row.model_dump()) for row in rows][::-1]


def _plan(row: _PlanRow) -> Plan:
    return Plan.model_validate({**row.body, "id": row.id})


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False, timeout=30)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # an acknowledged intent survives a power cut
    return connection
