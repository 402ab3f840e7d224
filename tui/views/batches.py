"""Each batch job's progress and expected end."""

from collections.abc import Callable

from rich.table import Table
from rich.text import Text

from planner.api.batches import BatchStatus
from tui.text import batches as wording
from tui.text.batches import day_and_time
from tui.text.wording import sheet
from tui.views.view import TableView


class BatchesView(TableView[list[BatchStatus], BatchStatus]):
    NAME = "batches"
    ABOUT = "Progress and expected end of each batch job"
    EMPTY = wording.NO_JOBS
    COLUMNS = wording.COLUMNS
    OPTIONAL = ("tenant", "failed", "window ends")

    def request(self) -> Callable[[], list[BatchStatus]]:
        return self.session.api.batches

    def itemize(self, answer: list[BatchStatus]) -> dict[str, BatchStatus]:
        return {job.id: job for job in sorted(answer, key=lambda job: not job.late)}

    def row(self, item: BatchStatus) -> tuple[Text | str, ...]:
        return wording.cells(item)

    def describe(self, item: BatchStatus) -> Table:
        rate = f"; {item.rows_per_s:.3g} a second" if item.rows_per_s else ""
        apart = item.served_as not in (None, item.traffic_class)
        expected = item.expected_end and day_and_time(item.expected_end) + ", after its window" * item.late
        return sheet(
            {
                "Job": [f"{item.id}: {item.endpoint}{f' of {item.model}' if item.model else ''}"],
                "Class": [item.traffic_class + f", served as {item.served_as}" * apart],
                "Tenant": [item.tenant or ""],
                "Rows": [f"{item.completed:,} completed and {item.failed:,} failed, of {item.total:,}{rate}"],
                "Window": [f"{day_and_time(item.created_at)} to {day_and_time(item.expires_at)}"],
                "Expected end": [expected or ""],
                "Waiting": [item.waiting],
            }
        )
