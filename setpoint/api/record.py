"""The routes that read the record: what each class got, and what it used."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Depends, Query

from intent.errors import InputError
from intent.fields import safe_name
from intent.period import EARLIEST, Period
from intent.report import Report
from intent.usage import Usage, UsageBy, UsageByModel, UsageByTenant
from planner.reports.usage import add_live_state, used
from setpoint.api.routes import During, Plane, Viewer, api_router

USUAL_REPORT = timedelta(hours=24)

router = api_router("record")


async def _past(period: During) -> Period:
    if period.since > datetime.now(UTC):
        raise InputError(f"{period.since:%Y-%m-%d %H:%M} UTC is in the future; give a time that has passed")
    return period


Past = Annotated[Period, Depends(_past)]


@router.get("/report")
def get_report(
    _: Viewer,
    plane: Plane,
    period: Past,
    only: Annotated[list[str], Query(alias="class", default_factory=list, description="By default all.")],
) -> Report:
    """Whether each class got what its intents state; by default over the 24 hours before `until`."""
    since = min(period.until, datetime.now(UTC)) - USUAL_REPORT if period.since == EARLIEST else period.since
    return plane.report(Period(since, period.until), list(map(safe_name, only)))


@router.get("/usage")
def get_usage(_: Viewer, plane: Plane, period: Past, by: UsageBy = "class") -> Usage | UsageByTenant | UsageByModel:
    """What was used and what it cost, by default since the record began.

    By class, it has the state of every tier. By tenant, it has what is left of each budget.
    """
    if by == "tenant":
        return plane.usage_by_tenant(period)
    if by == "model":
        return plane.usage_by_model(period)
    usage = used(plane.record, plane.site, *map(plane.record.time_of, period))
    with plane.controller() as controller:
        add_live_state(usage, controller.in_force, controller.assurance.metrics)
    return usage
