"""Intents, plans, events and the planner's settings, in the database."""

import logging
from collections import deque
from collections.abc import Container, Iterable
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import ColumnElement, SQLColumnExpression, and_, true
from sqlmodel import col, delete, func, select

from intent.period import ALWAYS, Period
from intent.schema import Intent
from planner.api.overview import Event
from planner.model.plan import Plan
from planner.model.store import PlannerState, StoredIntent
from setpoint.storage.database import Database
from setpoint.storage.tables import CredentialRow, EventRow, IntentRow, PlannerRow, PlanRow

LARGEST_ID = 2**53 - 1  # exact in every reader of JSON
MOST_CHOSEN = 1000

log = logging.getLogger(__name__)


class Store:
    """Every method is one transaction, and may be called from any thread. Of the writes, only `save_intents` raises."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path)
        chosen = select(PlanRow.id).where(func.json_extract(PlanRow.body, "$.proposed_by") != "stated")
        with self.database.session() as session:  # noted once, since finding them means reading every plan
            self._chosen = deque(session.exec(chosen.order_by(col(PlanRow.id))), MOST_CHOSEN)

    def close(self) -> None:
        self.database.close()

    def intents(self) -> list[StoredIntent]:
        with self.database.session() as session:
            rows = session.exec(select(IntentRow).order_by(IntentRow.name))
            return [StoredIntent(Intent.model_validate(row.body), row.generation) for row in rows]

    def save_intents(self, changed: Iterable[StoredIntent], deleted: Iterable[str]) -> None:
        rows = [
            IntentRow(name=intent.name, generation=generation, body=intent.model_dump(mode="json"))
            for intent, generation in changed
        ]
        with self.database.session() as session:
            session.exec(delete(IntentRow).where(col(IntentRow.name).in_([*deleted, *(row.name for row in rows)])))
            session.add_all(rows)

    def has_keys(self) -> bool:
        """Whether an inference key was ever made."""
        with self.database.session() as session:
            return session.exec(select(CredentialRow).where(CredentialRow.kind == "key")).first() is not None

    def state(self) -> PlannerState:
        waiting = self.database.unwritten(PlannerRow)
        with self.database.session() as session:
            row = waiting[0] if waiting else session.get(PlannerRow, 1)
            return PlannerState.model_validate(row.body) if row else PlannerState()

    def save(self, state: PlannerState, plan: Plan | None = None) -> None:
        """The planner's state, together with the plan that led to it. A new plan is given its id."""
        settings = PlannerRow(body=state.model_dump(mode="json"))
        if plan is None:
            self.database.keep(settings)
            return
        if not plan.id:
            plan.id = self._last_plan_id() + 1
            if plan.proposed_by != "stated":
                self._chosen.append(plan.id)
        self.database.keep(settings, PlanRow(id=plan.id, body=plan.model_dump(mode="json", exclude={"id"})))

    def plans(self, limit: int, before: int = LARGEST_ID, period: Period = ALWAYS) -> list[Plan]:
        """The latest ones, oldest first."""
        made = during(func.json_extract(PlanRow.body, "$.created_at"), period)
        return self._plans(limit, and_(col(PlanRow.id) < before, made), range(before), period)

    def chosen_plans(self, limit: int) -> list[Plan]:
        """The latest plans that the planner itself chose, however many plans for changed intents lie between them."""
        ids = tuple(self._chosen)[-limit:]
        return self._plans(limit, col(PlanRow.id).in_(ids), ids, ALWAYS)

    def _plans(self, limit: int, wanted: ColumnElement[bool], ids: Container[int], period: Period) -> list[Plan]:
        waiting = [
            row
            for row in self.database.unwritten(PlanRow)
            if row.id in ids and period.since <= datetime.fromisoformat(row.body["created_at"]) < period.until
        ]
        with self.database.session() as session:
            written = session.exec(select(PlanRow).where(wanted).order_by(col(PlanRow.id).desc()).limit(limit))
            rows = {row.id: row for row in (*written, *waiting)}
        return [Plan.model_validate({**rows[each].body, "id": each}) for each in sorted(rows)[-limit:]]

    def plan(self, plan_id: int) -> Plan | None:
        return next((plan for plan in self.plans(1, plan_id + 1) if plan.id == plan_id), None)

    def record(self, kind: str, message: str) -> None:
        """An event, which is logged too."""
        level = logging.WARNING if kind in ("process", "webhook") else logging.INFO
        log.log(level, "%s", message, extra={"fields": {"event": kind}})
        storable = message.encode(errors="replace").decode()
        self.database.keep(EventRow(at=timestamp(), kind=kind, message=storable))

    def events(self, after: int, limit: int = 500) -> list[Event]:
        """The first ones that follow `after`."""
        number = col(EventRow.id)
        with self.database.session() as session:
            rows = session.exec(select(EventRow).where(number > after).order_by(number).limit(limit))
            return [Event.model_validate(row.model_dump()) for row in rows]

    def latest_events(
        self, limit: int, after: int = 0, before: int = LARGEST_ID, period: Period = ALWAYS
    ) -> list[Event]:
        """Oldest first."""
        number = col(EventRow.id)
        with self.database.session() as session:
            between = select(EventRow).where(number > after, number < before, during(col(EventRow.at), period))
            rows = session.exec(between.order_by(number.desc()).limit(limit))
            return [Event.model_validate(row.model_dump()) for row in rows][::-1]

    def _last_plan_id(self) -> int:
        waiting = [row.id for row in self.database.unwritten(PlanRow)]
        with self.database.session() as session:
            return max([session.exec(select(func.max(PlanRow.id))).one() or 0, *waiting])


def during(at: SQLColumnExpression[str], period: Period) -> ColumnElement[bool]:
    """The SQL condition that a column of ISO 8601 times lies within the period."""
    since, until = (func.julianday(each.isoformat()) for each in period)
    return true() if period == ALWAYS else and_(func.julianday(at) >= since, func.julianday(at) < until)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
