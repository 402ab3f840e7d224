from contextlib import closing
from datetime import UTC, datetime

from sqlmodel import select

from intent.schema import Intent
from planner.model.plan import Plan
from planner.model.store import PlannerState
from setpoint.access.audit import Audit, AuditAction
from setpoint.access.credentials import SERVER_ADMIN
from setpoint.storage import tables
from setpoint.storage.corrections import CorrectionStore
from setpoint.storage.store import Store


def test_only_the_latest_records_stay_and_no_number_is_used_twice(tmp_path, monkeypatch):
    for table in tables.KEPT:
        monkeypatch.setitem(tables.KEPT, table, 3)
    for number in range(1, 8):
        with closing(Store(tmp_path / "db")) as store:
            plan = Plan(created_at=datetime.now(UTC), trigger="drift", proposed_by="search", changes=[], rationale="")
            store.save(PlannerState(), plan)
            store.record("plan", f"event {number}")
            Audit(store).record(SERVER_ADMIN, [AuditAction("intent.create", f"deed {number}")])
            intent = Intent.model_validate({"name": f"class-{number}", "priority": "high"})
            CorrectionStore(store).keep_reading(intent, intent)
    with closing(Store(tmp_path / "db")) as store, store.database.session() as session:
        assert [plan.id for plan in store.plans(100)] == [5, 6, 7] and store.plan(4) is None
        assert [(event.id, event.message) for event in store.events(0)] == [(n, f"event {n}") for n in (5, 6, 7)]
        assert [entry.subject for entry in Audit(store).latest(100)] == ["deed 5", "deed 6", "deed 7"]
        assert {row.body["name"] for row in session.exec(select(tables.ReadingRow))} == {
            f"class-{n}" for n in (5, 6, 7)
        }
