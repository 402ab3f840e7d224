"""Draws one objective against its target, in Braille dots."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import groupby

from rich.text import Text

from intent.status import Series
from planner.model.plan import Plan
from tui.text.wording import amount

LABEL_WIDTH = 7
MAX_GAP_S = 3.0  # points further apart than this are not joined: nothing was measured between them
_DOTS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # by column, then from the bottom up

Cell = tuple[str, str]  # a character and its style


def draw(series: Series, plans: Sequence[Plan], now: datetime, span_s: int, width: int, height: int) -> Text:
    """The line is the judged value, the faint dots are the last few seconds, and each upright is a plan."""
    top, target_row = _scale(series, height - 1)
    cut = ">" * any((point.observed or 0) > top for point in series.points)
    labels = {height - 2: cut + amount(series.metric, top), target_row: amount(series.metric, series.value)}
    margin = max(LABEL_WIDTH, *map(len, labels.values()))
    rows, columns = height - 1, width - margin - 1
    if rows < 1 or columns < 10:
        return Text()
    x_of = partial(_x, now, span_s, columns)
    cells: list[list[Cell]] = [[("╌", "cyan") if row == target_row else (" ", "")] * columns for row in range(rows)]
    axis: list[Cell] = [("─", "dim")] * columns
    _write(axis, 0, f"-{span_s // 60}m", "dim")
    for plan in plans:
        column = x_of(plan.applied_at or plan.created_at) // 2
        if column >= 0 and plan.outcome not in ("pending", "rejected"):
            for row in range(rows):
                cells[row][column] = ("┊", "yellow")
            _write(axis, column, f"#{plan.id}", "yellow")
    for (row, column), (dots, style) in _dots(series, x_of, top, rows).items():
        cells[row][column] = (chr(0x2800 + dots), style)

    text = Text(no_wrap=True)
    for row in reversed(range(rows)):
        text.append(labels.get(row, "").rjust(margin), "cyan" if row == target_row else "dim")
        _append(text, [("┤" if row in labels else "│", "dim"), *cells[row], ("\n", "")])
    _append(text, [("0└".rjust(margin + 1), "dim"), *axis])
    return text


def _scale(series: Series, rows: int) -> tuple[float, int]:
    """The top of the plot, and the row through whose middle the target runs. A spike is cut off to keep it in view."""
    peak = max((max(point.observed or 0, point.recent or 0) for point in series.points), default=0)
    if series.value <= 0 or rows < 1:
        return peak or 1.0, 0
    fitting = int(rows * series.value / max(peak, series.value * 1.3) - 0.5)
    target_row = min(rows - 1, max(fitting, rows // 4))
    return series.value * rows / (target_row + 0.5), target_row


def _dots(
    series: Series, x_of: Callable[[datetime], int], top: float, rows: int
) -> dict[tuple[int, int], tuple[int, str]]:
    found: dict[tuple[int, int], tuple[int, str]] = {}

    def put(x: int, y: int, style: str) -> None:
        if x >= 0:
            cell = (y // 4, x // 2)
            found[cell] = (found.get(cell, (0, ""))[0] | _DOTS[x % 2][y % 4], style)

    def y_of(value: float) -> int:
        return max(0, min(rows * 4 - 1, int(value / top * rows * 4)))

    for point in series.points:
        if point.recent is not None:
            put(x_of(point.at), y_of(point.recent), "dim")
    last: tuple[datetime, int, int] | None = None
    for point in series.points:
        if point.observed is None:
            last = None
            continue
        x, y = x_of(point.at), y_of(point.observed)
        from_x, from_y = last[1:] if last and (point.at - last[0]).total_seconds() <= MAX_GAP_S else (x, y)
        steps = max(abs(x - from_x), abs(y - from_y), 1)
        style = {"met": "green", "unknown": ""}.get(point.state, "bold red")
        for step in range(1, steps + 1):
            put(from_x + round((x - from_x) * step / steps), from_y + round((y - from_y) * step / steps), style)
        last = (point.at, x, y)
    return found


def _x(now: datetime, span_s: int, columns: int, at: datetime) -> int:
    """In dots; negative for what has left the plot."""
    age_s = max(0.0, now.timestamp() - at.timestamp())
    return round((1 - age_s / span_s) * (columns * 2 - 1))


def _write(axis: list[Cell], column: int, label: str, style: str) -> None:
    """A label takes the place of any that it would overlap, since half a number reads as another."""
    start = end = min(column, len(axis) - len(label))
    end += len(label)
    left, right = start, end
    while left > 0 and axis[left - 1][0] != "─" and axis[left][0] not in "─#":
        left -= 1
    while right < len(axis) and axis[right][0] not in "─#":
        right += 1
    axis[left:right] = [("─", "dim")] * (right - left)
    axis[start:end] = [(letter, style) for letter in label]


def _append(text: Text, cells: list[Cell]) -> None:
    for style, run in groupby(cells, key=lambda cell: cell[1]):
        text.append("".join(letter for letter, _ in run), style)
