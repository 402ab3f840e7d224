"""The live screen. It shows what it is given, and makes no calls of its own."""

from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Input, Static

from intent.status import IntentStatus
from planner.plan import Plan
from tui import views
from tui.api import Snapshot
from tui.dialogs import Page
from tui.plots import Plots
from tui.widgets import LiveTable, LiveText
from tui.wording import INTENT_COLUMNS, PLAN_COLUMNS, measure, plain

TALL_ROWS = 32
KEYS = [
    # With priority the focus moves before the next key is routed; else a fast typist's letters would be commands.
    Binding("i", "focus_line", "intent", priority=True, tooltip="Type an intent in words; it is read back first"),
    Binding("a", "app.approve", "approve", tooltip="Approve the chosen plan, if it is pending"),
    Binding("r", "app.rollback", "roll back", tooltip="Undo the chosen plan; the planner then holds still"),
    Binding("f", "app.freeze", "freeze", tooltip="Hold the planner still"),
    Binding("u", "app.resume", "resume", tooltip="Let the planner act again"),
    Binding("question_mark", "help", "help", key_display="?", tooltip="This page"),
    Binding("q", "app.quit", "quit", tooltip="Leave the console"),
]


class IntentLine(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit", "read back"),
        Binding("escape", "screen.leave_line", "leave the line"),
    ]


class Live(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [*KEYS]
    AUTO_FOCUS = "#intents"

    def __init__(self) -> None:
        super().__init__()
        self.snapshot: Snapshot | None = None
        self.headline, self.banner = LiveText(id="headline"), LiveText(id="banner")
        self.notes, self.prompt = LiveText(id="notes"), LiveText(id="prompt")
        self.intents, self.no_intents = LiveTable(INTENT_COLUMNS, "intents"), LiveText(classes="empty")
        self.plans = LiveTable(PLAN_COLUMNS, "plans")
        self.reason, self.summary = LiveText(id="reason"), LiveText(id="summary")
        self.plots = Plots()
        self.line = IntentLine(
            placeholder="Press i and say what you want: chat should start answering within a second",
            max_length=2000,
            select_on_focus=False,
            compact=True,
        )
        self.line.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield from (self.headline, self.banner, self.notes)
        with Vertical(id="intents-pane", classes="pane") as pane:
            pane.border_title = "Intents"
            yield from (self.intents, self.no_intents)
        with Vertical(id="plots-pane", classes="pane") as pane:
            pane.border_title = "Objectives"
            yield self.plots
        with Vertical(id="plans-pane", classes="pane") as pane:
            pane.border_title = "Plans"
            yield from (self.plans, self.reason, self.summary)
        yield self.prompt
        yield Horizontal(Static("›"), self.line, id="entry")
        yield Footer()

    @property
    def plan(self) -> Plan | None:
        """The one under the cursor."""
        plans = self.snapshot.plans if self.snapshot else []
        return next((plan for plan in plans if str(plan.id) == self.plans.selected), None)

    def show(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.intents.show(views.objective_rows(snapshot.status))
        self.no_intents.show(Text("" if snapshot.status.intents else "None yet. Press i to state one."))
        self.plans.show(views.plan_rows(snapshot.plans))
        self.plots.show(snapshot.series, snapshot.plans)
        self._show_summary()

    def show_health(self, stale_s: float | None, error: str) -> None:
        status = self.snapshot.status if self.snapshot else None
        self.headline.show(views.headline(status, stale_s, error))
        self.notes.show(plain(error) if error or not status else views.notes(status))
        self.set_class(stale_s is not None, "-stale")

    def on_resize(self) -> None:
        tall = self.size.height >= TALL_ROWS
        self.set_class(tall, "-tall")
        self.intents.show_header = tall

    def action_focus_line(self) -> None:
        self.set_focus(self.line)

    def action_leave_line(self) -> None:
        self.prompt.show(Text())
        self.set_focus(self.intents)

    def action_help(self) -> None:
        self.app.push_screen(Page("Keys", views.help_page(KEYS)))

    @on(DataTable.RowHighlighted, "#plans")
    def _show_summary(self) -> None:
        plan = self.plan
        self.reason.show(views.plan_reason(plan))
        self.summary.show(views.plan_summary(plan) if plan else Text())

    @on(DataTable.RowSelected, "#plans")
    def _open_plan(self) -> None:
        if self.plan:
            self.app.push_screen(Page("Plan", views.plan_page(self.plan)))

    @on(DataTable.RowHighlighted, "#intents")
    def _plot_objective(self) -> None:
        # The cursor rests on the first row until it is moved, which is no choice of the operator's.
        if (chosen := self._objective()) and (self.intents.cursor_row or self.plots.chosen):
            intent, index = chosen
            if intent.objectives:
                self.plots.choose(intent.name, measure(intent.objectives[index]))

    @on(DataTable.RowSelected, "#intents")
    def _open_intent(self) -> None:
        if chosen := self._objective():
            self.app.push_screen(Page("Intent", views.intent_page(chosen[0])))

    def _objective(self) -> tuple[IntentStatus, int] | None:
        index, _, name = (self.intents.selected or "").partition("/")
        intents = self.snapshot.status.intents if self.snapshot else []
        return next(((intent, int(index)) for intent in intents if intent.name == name), None)
