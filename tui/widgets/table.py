"""A table that is given all its rows each time, and changes only those that differ."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text
from textual.binding import Binding
from textual.widgets import DataTable

MAX_COLUMN_WIDTH = 24
MIN_COLUMN_WIDTH = 10
MIN_LAST_WIDTH = 12
MAX_REMOVALS = 10  # each costs a pass over the table, so beyond this it is filled anew

Rows = dict[str, tuple[Text, ...]]


def matches(query: str, text: str) -> bool:
    """Every word is in the text, in any case, and none that begins with `!`."""
    text = text.casefold()
    words = [word for word in query.casefold().split() if word != "!"]
    return all((word.removeprefix("!") in text) != word.startswith("!") for word in words)


@dataclass(frozen=True)
class Cell:
    """Looked up and cut to its column only when it is drawn, which few of a long table's cells ever are."""

    table: "LiveTable"
    row: str
    column: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        line = Text("; ").join(self.table.shown[self.row][self.column].split("\n"))
        line.truncate(options.max_width, overflow="ellipsis")
        yield line


class LiveTable(DataTable[Cell]):
    """The last column takes the room that the others leave, and `optional` ones give way, in that order, if none is.

    The cursor keeps its row. With `follow`, a cursor on the first row stays first.
    """

    BINDINGS = [
        Binding("j", "cursor_down", show=False),
        Binding("k", "cursor_up", show=False),
        Binding("g,home", "scroll_top", show=False),
        Binding("G,end", "scroll_bottom", show=False),
    ]

    def __init__(self, headings: Sequence[str], optional: Sequence[str] = (), follow: bool = False) -> None:
        super().__init__(cursor_type="row", cursor_foreground_priority="renderable")
        self._headings, self._optional, self._follow = headings, optional, follow
        self._widest = {heading: len(heading) for heading in headings[:-1]}
        self._widths: dict[str, int] = {}
        self._query = ""
        self.given: Rows = {}
        self.shown: Rows = {}

    @property
    def selected(self) -> str | None:
        return list(self.shown)[self.cursor_row] if self.shown else None

    def select(self, key: str) -> None:
        if key in self.shown:
            self.move_cursor(row=self.get_row_index(key))

    def set_filter(self, query: str) -> None:
        self._query = query
        self._draw()

    def show(self, rows: Rows) -> None:
        # Columns only grow, or the table would twitch with every new value.
        for heading, cells in zip(self._widest, zip(*rows.values(), strict=True), strict=False):
            self._widest[heading] = max(self._widest[heading], *(cell.cell_len for cell in cells))
        self.given = rows
        self._draw()

    def on_resize(self) -> None:
        self._draw()

    def _draw(self) -> None:
        rows, widths = self.given, self._fit()
        if self._query:
            rows = {key: row for key, row in rows.items() if matches(self._query, " ".join(map(str, row)))}
        kept = None if self._follow and not self.cursor_row else self.selected
        moved = list(rows) != list(self.shown)
        if widths != self._widths or len(self.shown.keys() - rows.keys()) > MAX_REMOVALS:
            self._reset(widths)
            moved = True
        self._update(rows)
        if moved:
            place = {key: index for index, key in enumerate(rows)}
            self.sort(self._headings[0], key=lambda cell: place[cell.row])
            self.move_cursor(row=place.get(kept or "", self.cursor_row))

    def _fit(self) -> dict[str, int]:
        widths = {heading: min(widest, MAX_COLUMN_WIDTH) for heading, widest in self._widest.items()}
        width = self.app.size.width  # its own is 0 while it is hidden, which would have it filled anew twice

        def room() -> int:
            return width - self.styles.scrollbar_size_vertical - sum(widths.values()) - 2 * len(widths) - 2

        for heading in self._optional:
            if room() < MIN_LAST_WIDTH:
                del widths[heading]
        while room() < MIN_LAST_WIDTH and max(widths.values()) > MIN_COLUMN_WIDTH:
            widths[max(widths, key=widths.__getitem__)] -= 1
        return widths | {self._headings[-1]: max(room(), 1)}

    def _reset(self, widths: dict[str, int]) -> None:
        self.shown, self._widths = {}, widths
        self.clear(columns=True)
        for heading, width in widths.items():
            self.add_column(heading, width=width, key=heading)

    def _update(self, rows: Rows) -> None:
        before, self.shown = self.shown, rows
        columns = [self._headings.index(heading) for heading in self._widths]
        for key in before.keys() - rows.keys():
            self.remove_row(key)
        for key in rows.keys() - before.keys():
            self.add_row(*(Cell(self, key, column) for column in columns), key=key)
        if rows != before:
            # Drops what was drawn. Updating cell by cell took most of the console's time.
            self.notify_style_update()
