"""What every part of the console shares: the server, its last status, and ways to ask and to tell."""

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


def cause_of(error: Exception) -> str:
    return str(error) or type(error).__name__


class Desk:
    def __init__(self, app: App[None], api: Api, read_only: bool) -> None:
        self.app, self.api = app, api
        self.status: Status | None = None
        self.role = ""  # until the server has said
        self.news = Signal[Text](app, "news")
        self._read_only = read_only

    @property
    def read_only(self) -> bool:
        return self._read_only or self.role == "viewer"

    def call(
        self,
        ask: Callable[[], _Answer],
        then: Callable[[_Answer], None],
        failed: Callable[[Exception], None] | None = None,
    ) -> None:
        """On a daemon thread: Textual's workers are joined on exit, so a silent server would hold up quitting."""

        def run() -> None:
            try:
                outcome = partial(then, ask())
            except Exception as error:
                outcome = partial(failed or self.refused, error)
            if self.app.is_running:
                self.app.call_later(lambda: outcome() if self.app.is_running else None)

        threading.Thread(target=run, daemon=True).start()

    def confirm(
        self, question: str, body: RenderableType, ask: Callable[[], _Answer], then: Callable[[_Answer], None]
    ) -> None:
        self.app.push_screen(
            Confirm(question, body), lambda answer: self.change(ask, then) if answer == "yes" else None
        )

    def change(self, ask: Callable[[], _Answer], then: Callable[[_Answer], None]) -> None:
        """It may wait for a worker's step to end."""
        self.tell("Asking the server…", "dim")
        self.call(ask, then)

    def tell(self, news: str, style: str = "bold green") -> None:
        self.news.publish(plain(news, style))

    def refused(self, error: Exception) -> None:
        self.tell(f"✗ {cause_of(error)}", "bold red")
