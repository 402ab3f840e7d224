"""The top lines: how things stand, and which view is open."""

from collections import Counter
from collections.abc import Sequence

from rich.style import Style
from rich.text import Text
from textual import events

from intent.status import Status
from tui.text.wording import plain
from tui.widgets.basic import LiveText

_BAR = (" │ ", "dim")


def headline(status: Status | None, stale_s: float | None, error: str, read_only: bool) -> Text:
    """`stale_s` is the age of the data once it can no longer be trusted."""
    line = Text.assemble((" Setpoint ", "bold reverse"), " ")
    if read_only:
        line.append("read-only", "bold cyan").append(*_BAR)
    if status is None:
        return line + (Text("NO CONNECTION, trying again", "bold red") if error else Text("connecting…"))
    if stale_s is not None:
        return line + Text(f"STALE for {stale_s:.0f}s, trying again", "bold red")
    states = Counter(intent.state for intent in status.intents)
    troubled = states["violated"] + states["infeasible"]
    line.append(f"{states['met']}/{len(status.intents)} met", "green" if states["met"] and not troubled else "")
    if troubled:
        line.append(f", {troubled} missed", "bold red")
    line.append(*_BAR).append(plain(status.mode, "" if status.mode == "auto" else "bold yellow"))
    return line.append(*_BAR).append(plain(f"planner: {status.planner}")) if status.planner else line


def notes(status: Status) -> Text:
    unclaimed = [f"Traffic with no intent, served as default: {', '.join(status.unclaimed)}"] * bool(status.unclaimed)
    return plain(" · ".join(unclaimed + status.notes))


class Tabs(LiveText):
    def mark(self, names: Sequence[str], current: str) -> None:
        line = Text()
        gap = " " if sum(len(name) + len(" 1 ") for name in names) <= self.app.size.width else ""
        for number, name in enumerate(names, 1):
            tab = Text.assemble((f"{number % 10}{gap}", "" if name == current else "dim"), name)
            tab.stylize(Style(bold=name == current, reverse=name == current, meta={"view": name}))
            line.append(" ").append(tab)
        self.show(line)

    async def on_click(self, event: events.Click) -> None:
        if name := event.style.meta.get("view"):
            await self.run_action(f"screen.view({name!r})")
