"""A server's answers, held in memory, for tests of the console."""

import threading
from datetime import UTC, datetime, timedelta

from intent.status import Condition, IntentStatus, ObjectiveStatus, Point, Series, Status
from planner.plan import Change, Plan
from planner.results import Applied

NOW = datetime(2026, 3, 2, 12, 0, tzinfo=UTC)


def intent(name, state="met", observed=0.4, reason="", metric="ttft", stat="p95", op="<=", value=0.8):
    objective = ObjectiveStatus(
        metric=metric, stat=stat, op=op, value=value, observed=observed, samples=30, state=state, reason=reason
    )
    return IntentStatus(
        name=name,
        traffic_class=name,
        priority="high",
        match=None,
        when=None,
        objectives=[objective],
        state=state,
        reason=reason,
        generation=1,
        observed_generation=1,
        conditions=[Condition(type="Applied", status="True")],
    )


def series(name, values, metric="ttft", stat="p95", value=0.8):
    """A point a second, ending now."""
    points = [
        Point(
            at=NOW - timedelta(seconds=len(values) - 1 - index),
            observed=observed,
            recent=None,
            state="unknown" if observed is None else "met" if observed <= value else "violated",
        )
        for index, observed in enumerate(values)
    ]
    return Series(intent=name, metric=metric, stat=stat, op="<=", value=value, points=points)


def plan(plan_id, outcome="confirmed", age_s=30, rationale="Batch prompts hold chat up, so their chunks get shorter."):
    return Plan(
        id=plan_id,
        created_at=NOW - timedelta(seconds=age_s),
        trigger="drift",
        proposed_by="llm",
        changes=[Change(target="worker/p0", knob="classes.batch.chunk", before=512, after=32)],
        rationale=rationale,
        predicted={"chat ttft p95": 0.42},
        measured={"chat ttft p95": 0.47},
        outcome=outcome,
    )


class FakeApi:
    def __init__(self, intents=(), plans=(), series=()):
        self.intents, self.plan_list, self.series_list = list(intents), list(plans), list(series)
        self.mode = "auto"
        self.failure = None
        self.answering = threading.Event()
        self.answering.set()
        self.applied = []

    def status(self):
        self._reach()
        return Status(intents=self.intents, mode=self.mode, planner="watching")

    def plans(self, limit):
        return self.plan_list[-limit:]

    def series(self, seconds):
        return list(self.series_list)

    def translate(self, text):
        self._reach()
        if "800" not in text:
            return {"question": "How fast is fast?"}
        return {"intents": [], "assumptions": ["p95"], "read_back": "chat: ttft p95 <= 800ms", "yaml": "kind: Intent"}

    def accept(self, translation):
        self.applied.append(translation["yaml"])
        return Applied(created=["chat"])

    def approve(self, plan_id):
        return self._settle(plan_id, "probation")

    def rollback(self, plan_id):
        return self._settle(plan_id, "rolled_back")

    def freeze(self):
        self._reach()
        self.mode = "frozen"
        return self.mode

    def resume(self):
        self.mode = "auto"
        return self.mode

    def _settle(self, plan_id, outcome):
        self.plan_list = [
            each.model_copy(update={"outcome": outcome}) if each.id == plan_id else each for each in self.plan_list
        ]
        return next(each for each in self.plan_list if each.id == plan_id)

    def _reach(self):
        self.answering.wait(120)
        if self.failure:
            raise ConnectionError(self.failure)
