"""The console: it polls the server, and carries out what the operator asks, without ever waiting for either."""

import gc
import os
from collections.abc import Callable

from rich.color import parse_rgb_hex
from rich.terminal_theme import TerminalTheme
from textual import events
from textual.app import App

from tui.api import Api
from tui.main_screen import MainScreen
from tui.session import ConsoleSession
from tui.text.wording import plain

REFRESH_S = 1.0
# Black, red, green, yellow, blue, magenta, cyan and white, light enough to read on the cursor's blue.
_EIGHT = ("181818", "ff7878", "82d782", "f0c35a", "78aaff", "dc96f0", "64d2e6", "e0e0e0")
COLOURS = TerminalTheme((18, 18, 18), (224, 224, 224), [parse_rgb_hex(colour) for colour in _EIGHT])


class Console(App[None]):
    CSS_PATH = "console.tcss"
    TITLE = "Setpoint"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [("ctrl+c", "quit")]

    def __init__(
        self,
        api: Api,
        banner: Callable[[], str] = lambda: "",
        finished: Callable[[], bool] = lambda: False,
        read_only: bool = False,
    ) -> None:
        """`banner` gives a line to show at the top, and the app exits once `finished` is true. Neither may block."""
        # Without ANSI colours Textual answers NO_COLOR with shades of grey, in which red all but vanishes.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self.ansi_theme_dark = COLOURS
        self.animation_level = "none"
        self._session, self._banner, self._finished = ConsoleSession(self, api, read_only), banner, finished

    def get_default_screen(self) -> MainScreen:
        self.main = MainScreen(self._session)
        return self.main

    def on_ready(self) -> None:
        self.set_interval(REFRESH_S, self._tick)
        self._tick()
        gc.freeze()  # else each full collection walks every module and widget, and holds up the keys meanwhile

    def on_unmount(self) -> None:
        gc.unfreeze()

    def on_key(self, event: events.Key) -> None:
        # Bindings run here too, so both see the cursor where the keys before have left it.
        if self.main.is_active:
            self.main.explain(event.key)

    def _tick(self) -> None:
        if self._finished():
            self.exit()
        elif self.is_running:
            self.main.banner.show(plain(self._banner()))
            self.main.poll()
