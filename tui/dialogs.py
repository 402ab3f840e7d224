"""What opens over the live screen: a question to confirm, and a page to read."""

from typing import ClassVar

from rich.console import RenderableType
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Static


class Dialog(ModalScreen[bool]):
    def __init__(self, heading: str, body: RenderableType) -> None:
        super().__init__()
        self._heading, self._body = heading, body

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title = self._heading
            yield Static(self._body, markup=False)
        yield Footer()


class Page(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,enter,q,question_mark", "dismiss(False)", "close")]


class Confirm(Dialog):
    """Enter does not confirm: it has just been pressed to get here, and a key may repeat."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "yes"),
        Binding("n,escape", "dismiss(False)", "no"),
    ]
