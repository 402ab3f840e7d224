"""The console: it polls the server, and carries out what the operator asks, without ever waiting for either."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from rich.console import Group
from rich.text import Text
from textual.app import App
from textual.widgets import Input

from planner.plan import Plan
from tui import views
from tui.api import Api, Snapshot, Stored, look
from tui.dialogs import Confirm
from tui.live import Live
from tui.wording import plain, printable

REFRESH_S = 1.0
STALE_AFTER_S = 5.0

_Answer = TypeVar("_Answer")


class Console(App[None]):
    CSS_PATH = "console.tcss"
    TITLE = "Setpoint"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [("ctrl+c", "quit")]

    def __init__(self, api: Api, banner: Callable[[], str] | None, finished: Callable[[], bool] | None) -> None:
        super().__init__()
        self.animation_level = "none"
        self._api, self._banner, self._finished = api, banner, finished
        self._seen_at = time.monotonic()
        self._error = ""
        self._looking = False

    def get_default_screen(self) -> Live:
        self.live = Live()
        return self.live

    def on_ready(self) -> None:
        self.live.prompt.show(Text())
        self.set_interval(REFRESH_S, self._tick)
        self._tick()

    def _tick(self) -> None:
        if self._finished and self._finished():
            self.exit()
            return
        self.live.banner.show(plain(self._banner() if self._banner else ""))
        self._show_health()
        if not self._looking:
            self._looking = True
            self._call(partial(look, self._api), self._seen, self._not_seen)

    def _seen(self, snapshot: Snapshot) -> None:
        self._looking, self._error, self._seen_at = False, "", time.monotonic()
        self.live.show(snapshot)
        self._show_health()

    def _not_seen(self, error: str) -> None:
        self._looking, self._error = False, error
        self._show_health()

    def _show_health(self) -> None:
        age_s = time.monotonic() - self._seen_at
        self.live.show_health(age_s if self._error or age_s > STALE_AFTER_S else None, self._error)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip():
            self.live.prompt.show(Text("Reading…"))
            translate = partial(self._api.translate, event.value)
            self._call(translate, partial(self._read_back, event.value), self._prompt)

    def _read_back(self, text: str, translation: dict[str, Any]) -> None:
        if text != self.live.line.value or self.focused is not self.live.line:
            # The operator has gone on, and the next key must not answer a dialog that they have not seen.
            self.live.prompt.show(Text())
        elif "question" in translation:
            self._prompt(f"{translation['question']} Add that to the sentence.")
        else:
            self.live.prompt.show(Text())
            assumed = [plain(f"Assumed: {each}", "italic") for each in translation["assumptions"]]
            body = Group(plain(translation["read_back"]), *assumed, Text(), plain(translation["yaml"].strip(), "dim"))
            self._confirm(Confirm("Apply this? y/n", body), partial(self._api.accept, translation), self._applied)

    def _applied(self, stored: Stored) -> None:
        self.live.line.clear()
        self.live.action_leave_line()
        self._tell("Applied.")
        for warning in stored.warnings:
            self.notify(printable(warning), severity="warning", timeout=15, markup=False)

    def action_approve(self) -> None:
        plan = self.live.plan
        if plan and plan.outcome == "pending":
            dialog = Confirm("Approve this plan? y/n", views.plan_page(plan))
            self._confirm(dialog, partial(self._api.approve, plan.id), self._tell_outcome)
        else:
            self._tell("Choose a pending plan first.")

    def action_rollback(self) -> None:
        if plan := self.live.plan:
            dialog = Confirm("Roll this plan back? y/n", views.plan_page(plan))
            self._confirm(dialog, partial(self._api.rollback, plan.id), self._tell_outcome)
        else:
            self._tell("There is no plan to roll back.")

    def action_freeze(self) -> None:
        self._call(self._api.freeze, self._tell_mode, self._refused)

    def action_resume(self) -> None:
        self._call(self._api.resume, self._tell_mode, self._refused)

    def _tell_mode(self, mode: str) -> None:
        self._tell(f"The planner's mode is {mode}.")

    def _tell_outcome(self, plan: Plan) -> None:
        self._tell(f"Plan {plan.id}: {plan.outcome.replace('_', ' ')}.")

    def _tell(self, news: str) -> None:
        self.notify(printable(news), markup=False)

    def _prompt(self, words: str) -> None:
        self.live.prompt.show(plain(words))

    def _refused(self, error: str) -> None:
        self.notify(printable(error), severity="error", timeout=15, markup=False)

    def _confirm(self, dialog: Confirm, ask: Callable[[], _Answer], then: Callable[[_Answer], None]) -> None:
        self.push_screen(dialog, lambda yes: self._call(ask, then, self._refused) if yes else None)

    def _call(self, ask: Callable[[], _Answer], then: Callable[[_Answer], None], failed: Callable[[str], None]) -> None:
        """On a daemon thread: Textual's workers are joined on exit, so a silent server would hold up quitting."""

        def run() -> None:
            try:
                outcome = partial(then, ask())
            except Exception as error:
                outcome = partial(failed, str(error) or type(error).__name__)
            if self.is_running:
                self.call_later(outcome)

        threading.Thread(target=run, daemon=True).start()


def create_app(
    client: Api, banner: Callable[[], str] | None = None, finished: Callable[[], bool] | None = None
) -> Console:
    """`banner` gives a line to show at the top, and the app exits once `finished` is true. Neither may block."""
    return Console(client, banner, finished)
