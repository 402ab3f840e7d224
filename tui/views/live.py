"""The first view: intents, their plots and the plans' reasons together."""

import time

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import DataTable

from intent.status import Status
from planner.model.plan import Plan
from tui.dialogs import PageDialog
from tui.pages.plan import plan_page, plan_reason, plan_summary
from tui.session import ConsoleSession
from tui.text.wording import PLAN_COLUMNS, plan_row
from tui.views.objectives import History, ObjectivesView
from tui.widgets.basic import LiveText
from tui.widgets.plots import MOST_PLOTS
from tui.widgets.table import LiveTable


class LiveView(ObjectivesView):
    NAME = "live"
    ABOUT = "Intents, plots and plans together"
    ACTIONS = frozenset({"why", "edit"})

    def __init__(self, session: ConsoleSession) -> None:
        super().__init__(session, follow=True)
        self.plans = LiveTable(PLAN_COLUMNS, follow=True)
        self.reason, self.summary = LiveText(id="reason"), LiveText(id="summary")
        self._troubled_at: dict[str, float] = {}

    def compose(self) -> ComposeResult:
        yield from (self.note, self.table, self.plots)
        with Vertical(id="recent-plans"):
            yield from (self.plans, self.reason, self.summary)

    @property
    def plan(self) -> Plan | None:
        return next((plan for plan in self.history.plans if str(plan.id) == self.plans.selected), None)

    def plotted(self) -> list[str]:
        """The selected intent, then the most recently violated ones, so that a recovery stays in sight."""
        listed = dict.fromkeys(key.partition("/")[2] for key in self.table.shown)
        names, chosen = [name for name in listed if self.intents[name].objectives], self.intent
        names.sort(key=lambda name: (self.intents[name] is chosen, self._troubled_at.get(name, 0)), reverse=True)
        return names[:MOST_PLOTS]

    def show_status(self, status: Status) -> None:
        now = time.monotonic()
        self._troubled_at = {
            each.name: now if each.state in ("violated", "infeasible") else self._troubled_at.get(each.name, 0)
            for each in status.intents
        }
        super().show_status(status)

    def show(self, answer: History) -> None:
        if answer.plans != self.history.plans:
            self.plans.show({str(plan.id): plan_row(plan) for plan in reversed(answer.plans)})
        super().show(answer)

    def show_chosen(self) -> None:
        # The cursor rests on the first row until it is moved, which is no choice of the operator's.
        self.show_plots(chosen=self.table.cursor_row > 0)
        plan = self.plan
        self.reason.show(plan_reason(plan))
        self.summary.show(plan_summary(plan) if plan else Text())

    def on_data_table_row_selected(self, event: DataTable.RowSelected) -> None:
        if event.data_table is self.table:
            self.open_intent()
        elif plan := self.plan:
            self.app.push_screen(PageDialog("Plan", plan_page(plan, self.session.status)))
