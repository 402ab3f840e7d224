"""The control plane's view of the gateway's batch jobs, with the expected end of each under its class's schedule."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import asdict

from engine.ipc import wire
from engine.reports import JobReport
from intent.errors import quoted
from intent.opening_hours import OpeningHours, opening_hours
from intent.schema import Intent
from planner.api.batches import BatchStatus
from planner.control.decisions import Refusal
from setpoint.storage.errors import NotFoundError

_LATE_JOBS_NOTED = 3
_FARTHEST_S = 365 * 86400


class BatchMonitor:
    """`poll` replaces `jobs` and never changes it, so any thread may read it."""

    def __init__(self, gateway: Path) -> None:
        self.jobs: list[BatchStatus] = []
        self._gateway = gateway

    def poll(self, intents: Iterable[Intent], gateway_answers: bool) -> None:
        try:
            reports = wire.call(self._gateway, "jobs", list[JobReport]) if gateway_answers else None
        except wire.CallError:
            reports = None
        if reports is None:
            stalled = {"waiting": "the gateway does not answer", "expected_end": None, "rows_per_s": None}
            self.jobs = [job if job.ended_at else job.model_copy(update=stalled) for job in self.jobs]
        else:
            hours, now = opening_hours(intents), datetime.now(UTC)
            self.jobs = [status_of(report, hours.get(report.traffic_class), now) for report in reports]

    def cancel(self, job_id: str) -> BatchStatus:
        try:
            report: JobReport | None = wire.call(self._gateway, "cancel_job", JobReport | None, job_id=job_id)  # type: ignore[arg-type]
        except wire.CallError as error:
            raise Refusal(f"the job could not be cancelled; {error}") from error
        if report is None:
            raise NotFoundError(f"there is no job {quoted(job_id)}; `setpoint batch list` lists them")
        if report.status not in ("cancelling", "cancelled"):
            raise Refusal(f"job {report.id} has ended as {report.status}")
        return status_of(report, None, datetime.now(UTC))

    def notes(self) -> Iterator[str]:
        late = [job for job in self.jobs if job.late]
        for job in late[:_LATE_JOBS_NOTED]:
            cause = job.waiting or f"class {job.served_as} gets too little of the engine"
            yield f"job {job.id} will miss its window, which ends {job.expires_at:%Y-%m-%d %H:%M} UTC: {cause}"
        if more := len(late[_LATE_JOBS_NOTED:]):
            yield f"{more} more jobs will miss their windows; see `setpoint batch list`"


def status_of(report: JobReport, hours: OpeningHours | None, now: datetime) -> BatchStatus:
    """A job that has no rate yet is late only if its class stays closed for all of its window."""
    needs_s, is_running = min(report.remaining_s or 0, _FARTHEST_S), report.status in ("validating", "in_progress")
    end = hours.after(now, needs_s) if hours and is_running else now + timedelta(seconds=needs_s)
    late = is_running and (end is None or end.timestamp() > report.expires_at)
    expected_end = None if report.remaining_s is None else end
    return BatchStatus.model_validate(asdict(report) | {"expected_end": expected_end, "late": late})
