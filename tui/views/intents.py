"""Every intent, and the chosen one's plots, error budget and reason."""

from rich.text import Text
from textual.app import ComposeResult

from tui.pages.intent import intent_summary
from tui.session import ConsoleSession
from tui.views.objectives import ObjectivesView
from tui.widgets.basic import LiveText


class IntentsView(ObjectivesView):
    NAME = "intents"
    ABOUT = "State, error budget and plots of each intent"
    ACTIONS = frozenset({"why", "yaml", "edit", "delete", "span"})

    def __init__(self, session: ConsoleSession) -> None:
        super().__init__(session, follow=False)
        self.summary = LiveText(id="why")

    def compose(self) -> ComposeResult:
        yield from (self.note, self.table, self.plots, self.summary)

    def plotted(self) -> list[str]:
        return [intent.name] if (intent := self.intent) else []

    def show_chosen(self) -> None:
        self.show_plots(chosen=True)
        intent = self.intent
        self.summary.show(intent_summary(intent, self.objective, self.history.plans) if intent else Text())

    def on_data_table_row_selected(self) -> None:
        self.open_intent()
