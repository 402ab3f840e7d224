"""The atlas as a scatter plot in text, and as rows."""

import math
from collections.abc import Sequence

from rich.text import Text

from intent.units import show
from planner.api.atlas import Atlas, AtlasPoint

HEADINGS = ("", "formats", "clients", "ttft", "tpot", "tokens/s", "$/Mtok", "quality loss", "note")
_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red")
_MARKS = {"measured": "x", "present": "@"}
_MARGIN = 8


def plot(atlas: Atlas, width: int, height: int) -> Text:
    """A request's latency against output tokens a second, both in logarithms. Each format has a letter."""
    points = [point for point in atlas.points if point.tokens_per_s and atlas.latency_s(point)]
    columns, lines = width - _MARGIN - 1, height - 3
    if not points or columns < 20 or lines < 3:
        return Text()
    speeds, latencies = [point.tokens_per_s for point in points], [atlas.latency_s(point) for point in points]
    cells = [[(" ", "")] * columns for _ in range(lines)]
    for point in sorted(points, key=lambda point: (point.kind != "predicted", point.on_frontier)):
        row, column = _place(atlas.latency_s(point), latencies, lines), _place(point.tokens_per_s, speeds, columns)
        cells[row][column] = _mark(atlas, point)
    text = Text(no_wrap=True)
    labels = {lines - 1: show("e2e", max(latencies), 2), 0: show("e2e", min(latencies), 2)}
    for row in reversed(range(lines)):
        text.append(labels.get(row, "").rjust(_MARGIN) + ("┤" if row in labels else "│"), "dim")
        text.append_tokens([*cells[row], ("\n", "")])
    least, most = f"{min(speeds):,.0f}", f"{max(speeds):,.0f}"
    text.append(
        " " * _MARGIN + "└" + least + " tokens/s ".center(columns - len(least + most), "─") + most + "\n", "dim"
    )
    for index, formats in enumerate(_formats(atlas)):
        text.append(f"{chr(ord('A') + index)} {formats}   ", _COLOURS[index % len(_COLOURS)])
    text.append("\ncapitals: on the frontier   x measured   @ present", "dim")
    return text


def rows(atlas: Atlas) -> list[list[str]]:
    """The frontier, and what was measured."""
    return [
        [
            _mark(atlas, point)[0],
            point.formats,
            f"{point.clients:g}",
            show("ttft", point.ttft_s, 2),
            show("tpot", point.tpot_s, 2),
            f"{point.tokens_per_s:,.0f}",
            "-" if point.usd_per_million_tokens is None else f"{point.usd_per_million_tokens:.3g}",
            show("quality_loss", point.quality_loss, 2),
            point.kind if point.allowed else "over the quality budget, or pinned",
        ]
        for point in atlas.points
        if point.on_frontier or (point.kind != "predicted" and point.tokens_per_s)
    ]


def _formats(atlas: Atlas) -> list[str]:
    return list(dict.fromkeys(point.formats for point in atlas.points if point.kind == "predicted"))


def _mark(atlas: Atlas, point: AtlasPoint) -> tuple[str, str]:
    if point.kind != "predicted":
        return _MARKS[point.kind], "bold"
    index = _formats(atlas).index(point.formats)
    letter, colour = chr(ord("A" if point.on_frontier else "a") + index), _COLOURS[index % len(_COLOURS)]
    return letter, colour if point.on_frontier else f"dim {colour}"


def _place(value: float, values: Sequence[float], cells: int) -> int:
    span = math.log(max(values) / min(values)) or 1
    return round(math.log(value / min(values)) / span * (cells - 1))
