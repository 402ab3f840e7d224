"""Statuses, series and plans as a server would answer them."""

from datetime import UTC, datetime, timedelta

from intent.status import Condition, IntentStatus, ObjectiveStatus, Point, Series
from planner.model.plan import Change, Plan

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
