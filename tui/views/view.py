"""What all views share: their poller, their filter, and their loading, empty, failed and stale states."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical

from intent.status import IntentStatus, Status
from planner.model.plan import Plan
from tui.dialogs import PageDialog
from tui.poller import Poller
from tui.session import ConsoleSession
from tui.text.wording import as_text, plain
from tui.widgets.basic import Detail, LiveText
from tui.widgets.table import LiveTable, Rows

Answer = TypeVar("Answer")
Item = TypeVar("Item")


class View(Vertical, Generic[Answer]):
    NAME: ClassVar[str]
    ABOUT: ClassVar[str]
    EMPTY: ClassVar[str]
    ACTIONS: ClassVar[frozenset[str]] = frozenset()  # of those that need a chosen intent
    POLL_INTERVAL_S: ClassVar[float] = 0.0  # for requests that are costly to the server

    def __init__(self, session: ConsoleSession, table: LiveTable) -> None:
        super().__init__(id=self.NAME)
        self.session, self.table, self.note = session, table, LiveText(classes="note")
        self.poller = Poller(session, self.request, self.show, self.show_state, self.POLL_INTERVAL_S)
        self.query_words = ""
        self.disconnected = False  # from the server, which the top line already shows

    def fetch(self) -> Answer:
        """Asks the server. It runs on another thread, so it must not touch a widget."""
        raise NotImplementedError

    def request(self) -> Callable[[], Answer]:
        """A view whose request depends on its widgets overrides this, and reads them here."""
        return self.fetch

    def show(self, answer: Answer) -> None:
        raise NotImplementedError

    def show_chosen(self) -> None:
        """Called whenever the row under the cursor may have changed."""

    def next_span(self) -> None:
        """Show another stretch of time."""

    def show_status(self, status: Status) -> None:
        """Called with every new status while the view is open."""

    @property
    def intent(self) -> IntentStatus | None:
        return None

    @property
    def plan(self) -> Plan | None:
        return None

    def set_filter(self, words: str) -> None:
        self.query_words = words.strip()
        self.table.set_filter(self.query_words)
        self.show_chosen()
        self.show_state()

    def show_state(self) -> None:
        poller, table, lines = self.poller, self.table, []
        if self.disconnected:
            pass
        elif poller.error or poller.stale_s is not None:
            age = "FAILED" if poller.stale_s is None else f"STALE for {poller.stale_s:.0f}s"
            lines.append(plain(f"{age}, trying again: {poller.error or 'no answer yet'}", "bold red"))
        elif not table.given:
            lines.append(Text(self.EMPTY if poller.answered else "Loading…", "dim"))
        if self.query_words:
            counts = f"  {len(table.shown)} of {len(table.given)} rows; esc shows all"
            lines.append(Text.assemble(plain(f"/{self.query_words}", "bold cyan"), (counts, "dim")))
        self.note.show(Text("\n").join(lines))
        self.set_class(self.disconnected or poller.stale_s is not None, "-stale")

    def on_data_table_row_highlighted(self) -> None:
        self.show_chosen()


class TableView(View[Answer], Generic[Answer, Item]):
    """A table, and below it the details of the row under the cursor."""

    COLUMNS: ClassVar[Sequence[str]]
    OPTIONAL: ClassVar[Sequence[str]] = ()
    NEWEST_FIRST: ClassVar[bool] = False

    def __init__(self, session: ConsoleSession) -> None:
        super().__init__(session, LiveTable(self.COLUMNS, self.OPTIONAL, follow=self.NEWEST_FIRST))
        self.detail = Detail()
        self.items: dict[str, Item] = {}
        self._described: tuple[str | None, Item | None] = (None, None)

    def compose(self) -> ComposeResult:
        yield from (self.note, self.table, self.detail)

    def itemize(self, answer: Answer) -> dict[str, Item]:
        raise NotImplementedError

    def row(self, item: Item) -> Sequence[Text | str]:
        raise NotImplementedError

    def describe(self, item: Item) -> RenderableType:
        raise NotImplementedError

    @property
    def chosen(self) -> Item | None:
        return self.items.get(self.table.selected or "")

    def show(self, answer: Answer) -> None:
        if (items := self.itemize(answer)) != self.items:
            self.items = items
            rows: Rows = {key: tuple(map(as_text, self.row(item))) for key, item in items.items()}
            self.table.show(rows)
            self.show_chosen()

    def show_chosen(self) -> None:
        key, item = self.table.selected, self.chosen
        if key != self._described[0]:
            self.detail.scroll_home(animate=False)
        if (key, item) != self._described:
            self._described = (key, item)
            self.detail.show("" if item is None else self.describe(item))

    def on_data_table_row_selected(self) -> None:
        if (item := self.chosen) is not None:
            self.app.push_screen(PageDialog(self.NAME.title(), self.describe(item)))
