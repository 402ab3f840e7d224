"""What each class got over the last hours or days."""

from typing import NamedTuple

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult

from intent.report import ClassReport, ObjectiveReport, Report
from tui.session import ConsoleSession
from tui.text import reporting
from tui.text.wording import sheet
from tui.views.view import TableView
from tui.widgets.basic import LiveText

RANGES = ("24h", "7d", "30d", "1h")
_LISTED = 5  # of the latest outages and plans


class ReportRow(NamedTuple):
    report: Report
    own: ClassReport
    objective: ObjectiveReport | None


class ReportView(TableView[Report, ReportRow]):
    NAME = "report"
    ABOUT = "What each class got over the last hours or days"
    EMPTY = "No class had traffic or an intent in this time."
    COLUMNS = reporting.COLUMNS
    OPTIONAL = ("failed", "observed", "requests")
    POLL_INTERVAL_S = 10.0

    def __init__(self, session: ConsoleSession) -> None:
        super().__init__(session)
        self.caption, self.since = LiveText(classes="note"), RANGES[0]

    def compose(self) -> ComposeResult:
        yield from (self.note, self.caption, self.table, self.detail)

    def next_span(self) -> None:
        self.since = RANGES[(RANGES.index(self.since) + 1) % len(RANGES)]

    def fetch(self) -> Report:
        return self.session.api.report(self.since)

    def show(self, answer: Report) -> None:
        took = reporting.duration((answer.until - answer.since).total_seconds())
        counts = f"outages: {len(answer.outages)}, plans: {len(answer.plans)}"
        self.caption.show(Text(f"Since {answer.since.astimezone():%Y-%m-%d %H:%M} ({took}); {counts}", "bold"))
        super().show(answer)

    def itemize(self, answer: Report) -> dict[str, ReportRow]:
        return {
            f"{own.traffic_class}/{index}": ReportRow(answer, own, objective)
            for own in answer.classes
            for index, objective in enumerate([*own.objectives] or [None])
        }

    def row(self, item: ReportRow) -> tuple[Text | str, ...]:
        cells = reporting.objective_cells(item.objective) if item.objective else reporting.NO_OBJECTIVE
        return *reporting.class_cells(item.own), *cells

    def describe(self, item: ReportRow) -> Table:
        outages, plans = item.report.outages[-_LISTED:], item.report.plans[-_LISTED:]
        return sheet(
            {
                "Requests": reporting.traffic(item.own),
                "Misses": reporting.misses(item.objective) if item.objective else [],
                "": [reporting.legend(item.report)],
                "Outages": [
                    f"{each.start.astimezone():%m-%d %H:%M} {reporting.outage_words(each)}" for each in outages
                ],
                "Plans": [f"{each.created_at.astimezone():%m-%d %H:%M} {reporting.plan_words(each)}" for each in plans],
            }
        )
