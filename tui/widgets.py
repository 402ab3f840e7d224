"""A table and a text that redraw only when what they show has changed."""

from collections.abc import Sequence

from rich.text import Text
from textual.widgets import DataTable, Static

MAX_COLUMN_WIDTH = 20

Rows = dict[str, tuple[Text, ...]]


class LiveText(Static):
    """Takes no room while it is empty."""

    _shown: tuple[Text, object] | None = None

    def show(self, text: Text) -> None:
        if (text, text.style) != self._shown:
            self._shown = (text, text.style)
            self.display = bool(text)
            self.update(text, layout=self.styles.height is None or self.styles.height.is_auto)


class LiveTable(DataTable[Text]):
    """The last column takes the room that the others leave. The cursor keeps its row, unless that was the first."""

    def __init__(self, headings: Sequence[str], id: str) -> None:
        super().__init__(id=id, cursor_type="row", cell_padding=1, cursor_foreground_priority="renderable")
        self._headings = headings
        self._shown: Rows = {}
        self._widths = [len(heading) for heading in headings]

    @property
    def selected(self) -> str | None:
        return list(self._shown)[self.cursor_row] if self._shown else None

    def show(self, rows: Rows) -> None:
        widths = self._fit(rows)
        if list(rows) != list(self._shown) or widths != self._widths:
            self._rebuild(rows, widths)
            return
        for key, cells in rows.items():
            for heading, width, old, new in zip(self._headings, widths, self._shown[key], cells, strict=True):
                if new != old:
                    self.update_cell(key, heading, _cut(new, width))
        self._shown = rows

    def on_resize(self) -> None:
        self.show(self._shown)

    def _fit(self, rows: Rows) -> list[int]:
        # Columns only grow, or the table would twitch with every new value.
        widths = [
            min(MAX_COLUMN_WIDTH, max([width, *(cells[column].cell_len for cells in rows.values())]))
            for column, width in enumerate(self._widths[:-1])
        ]
        room = self.size.width - self.styles.scrollbar_size_vertical - sum(widths) - 2 * len(self._headings)
        return [*widths, max(room, len(self._headings[-1]))]

    def _rebuild(self, rows: Rows, widths: list[int]) -> None:
        kept = self.selected if self.cursor_row else None
        self._shown, self._widths = rows, widths
        self.clear(columns=True)
        for heading, width in zip(self._headings, widths, strict=True):
            self.add_column(heading, width=width, key=heading)
        for key, cells in rows.items():
            self.add_row(*map(_cut, cells, widths), key=key)
        if kept in rows:
            self.move_cursor(row=self.get_row_index(kept))


def _cut(cell: Text, width: int) -> Text:
    line = Text("; ").join(cell.split("\n"))
    line.truncate(width, overflow="ellipsis")
    return line
