"""What every part of the console shares: the server, its last status, requests in the background, and notices."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import App
from textual.signal import Signal

from intent.status import Status
from tui.api import Api
from tui.dialogs import Confirm
from tui.text.wording import plain

_Answer = TypeVar("_Answer")


def error_text(error: Exception) -> str:
    return str(error) or type(error).__name__


class ConsoleSession:
    def __init__(self, app: App[None], api: Api, read_only: bool) -> None:
        self.app, self.api = app, api
        self.status: Status | None = None
        self.role = ""  # until the server has said
        self.notice = Signal[Text](app, "notice")
        self._read_only = read_only

    @property
    def read_only(self) -> bool:
        return self._read_only or self.role == "viewer"

    def call(
        self,
        request: Callable[[], _Answer],
        then: Callable[[_Answer], None],
        failed: Callable[[Exception], None] | None = None,
    ) -> None:
        """On a daemon thread: Textual's workers are joined on exit, so a silent server would hold up quitting."""

        def run() -> None:
            try:
                outcome = partial(then, request())
            except Exception as error:
                outcome = partial(failed or self.notify_error, error)
            if self.app.is_running:
                self.app.call_later(lambda: outcome() if self.app.is_running else None)

        threading.Thread(target=run, daemon=True).start()

    def confirm(
        self, question: str, body: RenderableType, request: Callable[[], _Answer], then: Callable[[_Answer], None]
    ) -> None:
        def answered(answer: str | None) -> None:
            if answer == "yes":
                self.change(request, then)

        self.app.push_screen(Confirm(question, body), answered)

    def change(self, request: Callable[[], _Answer], then: Callable[[_Answer], None]) -> None:
        """Shows a notice meanwhile, since the server may wait for a worker's step to end."""
        self.notify("Asking the server…", "dim")
        self.call(request, then)

    def notify(self, notice: str, style: str = "bold green") -> None:
        self.notice.publish(plain(notice, style))

    def notify_error(self, error: Exception) -> None:
        self.notify(f"✗ {error_text(error)}", "bold red")
