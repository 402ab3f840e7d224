from contextlib import closing
from datetime import UTC, datetime

from planner.model.plan import Plan
from planner.model.store import PlannerState
from setpoint.storage.store import Store


def test_changes_of_intents_do_not_push_the_planners_own_plans_out_of_its_memory(tmp_path):
    with closing(Store(tmp_path / "db")) as store:
        for proposer in ["search", "llm", "stated", "memory", *["stated"] * 5]:
            plan = Plan(created_at=datetime.now(UTC), trigger="drift", proposed_by=proposer, changes=[], rationale="")
            store.save(PlannerState(), plan)
            store.save(PlannerState(), plan)  # as when its outcome is known
        assert [plan.id for plan in store.chosen_plans(2)] == [2, 4]
    with closing(Store(tmp_path / "db")) as store:
        assert [plan.id for plan in store.chosen_plans(9)] == [1, 2, 4]
