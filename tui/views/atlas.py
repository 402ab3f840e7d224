"""What the cluster can trade among latency, throughput, cost and quality."""

from rich.text import Text
from textual.app import ComposeResult
from textual.widget import Widget

from planner.api.atlas import Atlas
from tui.session import ConsoleSession
from tui.text.wording import plain, share
from tui.views.view import View
from tui.widgets import atlas_plot
from tui.widgets.basic import LiveText
from tui.widgets.table import LiveTable


class Scatter(Widget):
    atlas: Atlas | None = None

    def render(self) -> Text:
        return atlas_plot.plot(self.atlas, self.size.width, self.size.height) if self.atlas else Text()


class AtlasView(View[Atlas]):
    NAME = "atlas"
    ABOUT = "The frontier of latency, throughput, cost and quality"
    EMPTY = "The atlas has no points."
    POLL_INTERVAL_S = 300.0  # it costs the server seconds

    def __init__(self, session: ConsoleSession) -> None:
        super().__init__(session, LiveTable(("mark", *atlas_plot.HEADINGS[1:]), optional=("clients", "$/Mtok", "tpot")))
        self.caption, self.scatter = LiveText(classes="note"), Scatter()

    def compose(self) -> ComposeResult:
        yield from (self.note, self.caption, self.scatter, self.table)

    def fetch(self) -> Atlas:
        return self.session.api.atlas()

    def show(self, answer: Atlas) -> None:
        self.table.show({str(index): tuple(map(plain, row)) for index, row in enumerate(atlas_plot.rows(answer))})
        request = f"Time for a request of {answer.prompt_tokens} + {answer.output_tokens} tokens"
        error = "" if answer.twin_error is None else f"; the twin was lately {share(answer.twin_error)} off"
        self.caption.show(Text(request + error, "bold"))
        self.scatter.atlas = answer
        self.scatter.refresh()
