"""What the live view and the intents view share: a table of objectives, and their plots."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from intent.status import IntentStatus, ObjectiveStatus, Series, Status
from planner.model.plan import Plan
from tui.api import LISTED_EVENTS, LISTED_PLANS, Api
from tui.dialogs import PageDialog
from tui.pages.intent import intent_page
from tui.session import ConsoleSession
from tui.text.wording import INTENT_COLUMNS, intent_rows, measure
from tui.views.view import View
from tui.widgets.plots import Plots
from tui.widgets.table import LiveTable, Rows

URGENCY = {"violated": 0, "infeasible": 1, "met": 2, "unknown": 3}


class History(NamedTuple):
    plans: list[Plan]
    series: list[Series]


class ObjectivesView(View[History]):
    """Intents in trouble come first."""

    EMPTY = "No intents yet."

    def __init__(self, session: ConsoleSession, follow: bool) -> None:
        super().__init__(session, LiveTable(INTENT_COLUMNS, optional=("budget",), follow=follow))
        self.plots = Plots()
        self.history = History([], [])
        self.intents: dict[str, IntentStatus] = {}
        self._rows: dict[str, Rows] = {}
        self._asked: list[str] = []

    def plotted(self) -> list[str]:
        """The intents whose series to fetch. Fetching all would take megabytes a second."""
        raise NotImplementedError

    def next_span(self) -> None:
        self.plots.next_span()

    def request(self) -> Callable[[], History]:
        self._asked = self.plotted()
        return partial(_history, self.session.api, self.plots.span_s, self._asked)

    def show(self, answer: History) -> None:
        self.history = answer
        self.show_chosen()

    def show_status(self, status: Status) -> None:
        before = self.intents
        self.intents = {each.name: each for each in sorted(status.intents, key=lambda each: URGENCY[each.state])}
        self._rows = {
            name: self._rows[name] if intent == before.get(name) else _rows(intent)
            for name, intent in self.intents.items()
        }
        self.table.show({key: row for rows in self._rows.values() for key, row in rows.items()})
        self.show_chosen()
        self.show_state()

    def show_plots(self, chosen: bool) -> None:
        wanted, intent, objective = self.plotted(), self.intent, self.objective
        series = [each for each in self.history.series if each.intent in wanted]
        self.plots.show(
            series, self.history.plans, (intent.name, measure(objective)) if chosen and intent and objective else None
        )
        if not set(wanted) <= set(self._asked):
            self.poller.refresh()

    @property
    def intent(self) -> IntentStatus | None:
        return self.intents.get((self.table.selected or "").partition("/")[2])

    @property
    def objective(self) -> ObjectiveStatus | None:
        intent = self.intent
        return (
            intent.objectives[int(str(self.table.selected).partition("/")[0])] if intent and intent.objectives else None
        )

    def open_intent(self) -> None:
        if intent := self.intent:
            body = partial(intent_page, intent, self.history.plans)
            page = PageDialog("Intent", body([]))
            self.app.push_screen(page)
            self.session.call(
                partial(self.session.api.events, limit=LISTED_EVENTS), lambda found: page.box.show(body(found))
            )


def _history(api: Api, span_s: int, intents: list[str]) -> History:
    return History(api.plans(LISTED_PLANS), api.series(span_s, intents) if intents else [])


def _rows(intent: IntentStatus) -> Rows:
    return {f"{index}/{intent.name}": row for index, row in enumerate(intent_rows(intent))}
