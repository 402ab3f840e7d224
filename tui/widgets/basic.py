"""Small parts: typing that keeps its order, a text that redraws only when it changes, and a pane to scroll."""

from rich.console import Group, RenderableType
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widget import Widget
from textual.widgets import Static


async def act_in_order(widget: Widget, key: events.Key) -> None:
    """Runs a key's binding at once. Textual defers it, so on a slow link backspace would delete a later letter."""
    bound = None if key.is_printable else widget.screen.active_bindings.get(key.key)
    if bound and bound.node is widget and await widget.app.run_action(bound.binding.action, widget):
        key.stop()
        key.prevent_default()


class LiveText(Static):
    """Takes no room while it is empty."""

    _shown = Text()

    def on_mount(self) -> None:
        self.display = bool(self._shown)

    def show(self, text: Text) -> None:
        text = Text.assemble(text)  # its own style is then compared, and drawn in the console's colours
        if text != self._shown:
            self._shown, self.display = text, bool(text)
            self.update(text, layout=self.styles.height is None or self.styles.height.is_auto)


class Detail(VerticalScroll):
    BINDINGS = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
        Binding("g", "scroll_home", show=False),
        Binding("G", "scroll_end", show=False),
    ]

    def __init__(self, body: RenderableType = "") -> None:
        super().__init__()
        self._body = Static(Group(body))

    def compose(self) -> ComposeResult:
        yield self._body

    def show(self, body: RenderableType) -> None:
        self._body.update(Group(body))
