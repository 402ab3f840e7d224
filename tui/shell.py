"""The main screen: the top lines, the open view, the line to type on, and the hints."""

from typing import Any

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import Footer

from intent.status import Status
from planner.reports.overview import Identity
from tui import header
from tui.desk import Desk
from tui.entry import Entry, Line
from tui.feed import Feed
from tui.palette import Palette
from tui.sentence import SentenceLine
from tui.text.wording import plain
from tui.views import VIEWS
from tui.views.view import View
from tui.widgets.basic import LiveText

NEWS_S = 8.0


class Shell(Screen[None]):
    AUTO_FOCUS = None
    VERTICAL_BREAKPOINTS = [(0, "-short"), (32, "-tall")]

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.desk = desk
        self.views: dict[str, View[Any]] = {view.NAME: view(desk) for view in VIEWS}
        self.view = self.views["live"]
        self.headline, self.tabs = LiveText(id="headline"), header.Tabs()
        self.banner, self.notes, self.news = LiveText(id="banner"), LiveText(id="notes"), LiveText(id="news")
        self.sentence, self.palette = SentenceLine(desk), Palette()
        self.filter = Line("/", "words that a row must hold, and !words that it must not")
        self.entry = Entry(self.sentence, self.filter, self.palette)
        self.status = Feed(desk, lambda: desk.api.status, self._show_status, self._show_health)
        self._identity = Feed(desk, lambda: desk.api.whoami, self._show_role, lambda: None, rest_s=30)
        self._news_timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield from (self.headline, self.tabs, self.banner, self.notes, *self.views.values())
        yield from (self.news, self.sentence.prompt, self.palette.offers, self.entry, Footer(compact=True))

    def on_mount(self) -> None:
        self.desk.news.subscribe(self, self._show_news)
        self.open(self.view.NAME)

    def poll(self) -> None:
        for feed in (self.status, self._identity, self.view.feed):
            feed.poll()
        self._show_health()

    def open(self, name: str) -> None:
        self.view = self.views[name]
        for view in self.views.values():
            view.display = view is self.view
        self.tabs.mark(list(self.views), name)
        if self.desk.status:
            self.view.show_status(self.desk.status)
        self.view.feed.poll()
        self.leave_line()
        self._show_health()

    def enter_line(self, line: Line) -> None:
        self.news.show(Text())
        self.entry.offer(line)
        self.set_focus(line)

    def leave_line(self) -> None:
        self.entry.offer(None if self.desk.read_only else self.sentence)
        self.set_focus(self.view.table)
        self.refresh_bindings()

    def on_descendant_blur(self, event: events.DescendantBlur) -> None:
        if event.widget in (self.filter, self.palette) and not isinstance(self.focused, Line):
            self.entry.offer(None if self.desk.read_only else self.sentence)

    def on_line_left(self, event: Line.Left) -> None:
        if event.line is self.filter:
            self.view.narrow("")
        self.leave_line()

    def on_input_changed(self, event: Line.Changed) -> None:
        if event.input is self.filter and self.focused is self.filter:
            self.view.narrow(self.filter.value)

    async def on_input_submitted(self, event: Line.Submitted) -> None:
        self.leave_line()
        if event.input is self.filter:
            self.view.narrow(event.value)
        elif command := self.palette.chosen:
            await self.run_action(command.action)
        else:
            self.desk.tell(f'There is no command "{event.value}"; ? lists the keys.', "yellow")

    def _show_status(self, status: Status) -> None:
        self.desk.status = status
        self.view.show_status(status)

    def _show_role(self, identity: Identity) -> None:
        self.desk.role = identity.role
        if self.desk.read_only and self.sentence.display:
            self.leave_line()
        self._show_health()

    def _show_health(self) -> None:
        status, feed = self.desk.status, self.status
        self.headline.show(header.headline(status, feed.stale_s, feed.error, self.desk.read_only))
        self.notes.show(plain(feed.error) if feed.error or not status else header.notes(status))
        self.view.cut_off = bool(feed.error) or feed.stale_s is not None
        self.view.show_state()

    def _show_news(self, news: Text) -> None:
        self.news.show(news)
        if self._news_timer:
            self._news_timer.stop()
        self._news_timer = self.set_timer(NEWS_S, lambda: self.news.show(Text()))
        self.status.refresh()
        if not self.view.REST_S:
            self.view.feed.refresh()
