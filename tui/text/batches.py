"""A batch job in words, for the console and the command line alike."""

from datetime import datetime

from rich.text import Text

from planner.api.batches import BatchStatus
from tui.text.wording import bar, plain

COLUMNS = ("job", "class", "tenant", "state", "rows", "failed", "end", "window ends", "progress")
NO_JOBS = "There are no batch jobs. Clients create them at /v1/batches on the inference port."
_STYLES = {"completed": "green", "failed": "bold red", "expired": "bold red", "late": "bold red", "waiting": "yellow"}


def cells(job: BatchStatus) -> tuple[Text | str, ...]:
    done, state = job.completed + job.failed, standing(job)
    return (
        plain(job.id, "bold"),
        job.traffic_class,
        job.tenant or "-",
        plain(state, _STYLES.get(state, "")),
        f"{done:,}/{job.total:,}",
        f"{job.failed:,}",
        f"~{day_and_time(job.expected_end)}" if job.expected_end else day_and_time(job.ended_at),
        day_and_time(job.expires_at),
        bar(done / job.total if job.total else 0, 7),
    )


def standing(job: BatchStatus) -> str:
    if job.late:
        return "late"
    return "waiting" if job.waiting and job.status == "in_progress" else job.status


def day_and_time(at: datetime | None) -> str:
    return f"{at.astimezone():%m-%d %H:%M}" if at else "-"
