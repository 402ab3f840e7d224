"""What has happened, newest first."""

from rich.text import Text

from planner.api.overview import Event
from tui.api import LISTED_EVENTS
from tui.text.wording import clock, plain
from tui.views.view import TableView

_STYLES = {"intent": "cyan", "plan": "yellow", "link": "magenta", "process": "bold red", "outage": "bold red"}


class EventsView(TableView[list[Event], Event]):
    NAME = "events"
    ABOUT = "What has happened, newest first"
    EMPTY = "Nothing has happened yet."
    COLUMNS = ("at", "kind", "message")
    NEWEST_FIRST = True

    def fetch(self) -> list[Event]:
        return self.session.api.events(limit=LISTED_EVENTS)

    def itemize(self, answer: list[Event]) -> dict[str, Event]:
        return {str(event.id): event for event in reversed(answer)}

    def row(self, item: Event) -> tuple[Text | str, ...]:
        return clock(item.at), plain(item.kind, _STYLES.get(item.kind, "")), item.message

    def describe(self, item: Event) -> Text:
        return Text.assemble((f"{item.at.astimezone():%Y-%m-%d %H:%M:%S %Z}  ", "bold"), plain(item.message))
