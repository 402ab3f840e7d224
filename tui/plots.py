"""As many plots as there is room for."""

from datetime import UTC, datetime

from rich.text import Text
from textual.widget import Widget

from intent.status import Series
from planner.plan import Plan
from tui.chart import draw
from tui.wording import amount, measure, plain, target

MIN_WIDTH = 38
MIN_HEIGHT = 7
MAX_COLUMNS = 3
GUTTER = 2


class Plots(Widget):
    """Those that were in trouble last come first, after the objective that the operator chose."""

    def __init__(self) -> None:
        super().__init__()
        self._series: list[Series] = []
        self._plans: list[Plan] = []
        self.chosen: tuple[str, str] | None = None

    def show(self, series: list[Series], plans: list[Plan]) -> None:
        if (series, plans) != (self._series, self._plans):
            self._series, self._plans = series, plans
            self.refresh()

    def choose(self, intent: str, objective: str) -> None:
        self.chosen = (intent, objective)
        self.refresh()

    def render(self) -> Text:
        if not self._series:
            return Text("Each objective is plotted here against its target.", "dim")
        width, height = self.size
        columns = max(1, min(MAX_COLUMNS, (width + GUTTER) // (MIN_WIDTH + GUTTER)))
        shown = self._most_wanted(columns * max(1, height // MIN_HEIGHT))
        rows = -(-len(shown) // columns)
        columns = -(-len(shown) // rows)
        size = ((width + GUTTER) // columns - GUTTER, height // rows)
        now = max((series.points[-1].at for series in self._series if series.points), default=datetime.now(UTC))
        lines = []
        for row in range(rows):
            panels = [self._panel(series, now, *size) for series in shown[row * columns : (row + 1) * columns]]
            lines += [Text(" " * GUTTER).join(parts) for parts in zip(*panels, strict=False)]
        return Text("\n", no_wrap=True).join(lines)

    def _most_wanted(self, count: int) -> list[Series]:
        def want(series: Series) -> tuple[bool, float]:
            troubled = (point for point in reversed(series.points) if point.state in ("violated", "infeasible"))
            last = next(troubled, None)
            return (series.intent, measure(series)) == self.chosen, last.at.timestamp() if last else 0.0

        wanted = set(map(id, sorted(self._series, key=want, reverse=True)[:count]))
        return [series for series in self._series if id(series) in wanted]

    def _panel(self, series: Series, now: datetime, width: int, height: int) -> list[Text]:
        observed = amount(series.metric, series.points[-1].observed if series.points else None)
        title = plain(f"{series.intent} {measure(series)} {target(series)}", "bold")
        title.append(f"  now {observed}", "not bold")
        lines = [title, *draw(series, self._plans, now, width, height - 1).split()]
        for line in lines:
            line.truncate(width, overflow="ellipsis", pad=True)
        return lines
