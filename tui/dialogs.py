"""What opens over the views: a page to read, and a question to confirm."""

import time

from rich.console import RenderableType
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen
from textual.widgets import Footer

from tui.widgets.basic import Detail

QUIET_BEFORE_YES_S = 0.3


class Dialog(ModalScreen[str]):
    BINDINGS = [Binding("ctrl+c", "app.quit", show=False)]

    def __init__(self, heading: str, body: RenderableType) -> None:
        super().__init__()
        self.box = Detail(body)
        self.box.border_title = heading

    def compose(self) -> ComposeResult:
        yield self.box
        yield Footer(compact=True)

    async def on_key(self, event: events.Key) -> None:
        """Stops every key here. Otherwise a key meant for a dialog that has just closed would act on the view below."""
        event.stop()
        if self.is_active and self.accepts_key(event) and (bound := self.active_bindings.get(event.key)):
            await self.app.run_action(bound.binding.action, bound.node)

    def accepts_key(self, key: events.Key) -> bool:
        return True

    def action_answer(self, answer: str) -> None:
        self.dismiss(answer)


class PageDialog(Dialog):
    BINDINGS = [Binding("escape,enter,q,question_mark", "answer('no')", "close", priority=True)]


class Confirm(Dialog):
    """Only a deliberate y confirms. Enter was just pressed to get here, and a stray "every" holds r and y."""

    BINDINGS = [
        Binding("y", "answer('yes')", "yes"),
        Binding("n,escape", "answer('no')", "no", priority=True),
    ]

    def __init__(self, heading: str, body: RenderableType) -> None:
        super().__init__(f"{heading} y/n", body)
        self._typed_at = time.monotonic()

    def accepts_key(self, key: events.Key) -> bool:
        if key.key == "y":
            return time.monotonic() - self._typed_at >= QUIET_BEFORE_YES_S
        if key.is_printable:
            self._typed_at = time.monotonic()
        return True


class ConfirmReading(Confirm):
    BINDINGS = [Binding("e", "answer('edit')", "correct it as YAML")]
