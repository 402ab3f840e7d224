"""Edits intents as YAML. An error is marked on its line as it is typed, and nothing typed is lost to one."""

from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen
from textual.timer import Timer
from textual.widgets import Footer, TextArea

from intent.files.documents import read_intents
from planner.api.results import Applied, Manifest
from tui.dialogs import Confirm
from tui.pages.review import applied_message, review_page
from tui.session import ConsoleSession, error_text
from tui.text.wording import plain
from tui.widgets.basic import LiveText, act_in_order

CHECK_AFTER_S = 0.3


class YamlArea(TextArea):
    _bad_line: int | None = None

    def mark(self, line: int | None) -> None:
        self._bad_line = line
        self.notify_style_update()  # drops the lines that were drawn before
        self.refresh()

    async def on_key(self, event: events.Key) -> None:
        await act_in_order(self, event)

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        if not line.plain.isprintable():  # one for one, so that the cursor stays in its place
            line.plain = "".join(letter if letter.isprintable() or letter == "\t" else "·" for letter in line.plain)
        line.highlight_regex(r"^\s*[\w-]+(?=:)", "cyan")
        line.highlight_regex(r"(^|\s)#.*", "dim")
        if line_index + 1 == self._bad_line:
            line.stylize("bold underline red", len(line) - len(line.plain.lstrip()))
        return line


class Editor(ModalScreen[str | None]):
    """Returns the YAML that was applied, if any. `save` takes the edited manifest, and whether it is a dry run."""

    BINDINGS = [
        Binding("ctrl+s", "review", "review and apply", priority=True),
        Binding("escape", "leave", "leave", priority=True),
    ]

    def __init__(
        self,
        session: ConsoleSession,
        heading: str,
        load: Callable[[], Manifest],
        save: Callable[[Manifest, bool], Applied],
    ) -> None:
        super().__init__()
        self._session, self._load, self._save = session, load, save
        self._loaded: Manifest | None = None
        self._timer: Timer | None = None
        self._saving = False
        self.verdict = LiveText(id="verdict")
        self.area = YamlArea(show_line_numbers=True, read_only=True, tab_behavior="indent")
        self.area.border_title, self.area.indent_width, self.area.cursor_blink = heading, 2, False

    def compose(self) -> ComposeResult:
        yield from (self.area, self.verdict, Footer(compact=True))

    def on_mount(self) -> None:
        self.verdict.show(Text("Loading…", "dim"))
        self._session.call(self._load, self._begin, self._show_error)

    def on_text_area_changed(self) -> None:
        if self._timer:
            self._timer.stop()
        self._timer = self.set_timer(CHECK_AFTER_S, self._check)

    def action_review(self) -> None:
        if self._loaded and not self._saving:
            edited = self._loaded.model_copy(update={"yaml": self.area.text})
            self._send(edited, True, partial(self._confirm, edited))

    def action_leave(self) -> None:
        if self._loaded and self.area.text != self._loaded.yaml:
            question = Confirm("Leave without applying?", Text("What you changed will be lost."))
            self.app.push_screen(question, lambda answer: self._close(None) if answer == "yes" else None)
        else:
            self._close(None)

    def _begin(self, manifest: Manifest) -> None:
        if self.is_attached:
            self._loaded = manifest
            self.area.load_text(manifest.yaml)
            self.area.read_only = False
            self.verdict.show(Text("Checking…", "dim"))

    def _check(self) -> None:
        """Validates the text locally, with the server's own reader. What only the server knows is checked on review."""
        text = self.area.text

        def judged(error: object) -> None:
            if text != self.area.text or self._saving or not self._timer:
                return
            if isinstance(error, Exception):
                self._show_error(error)
            else:
                self._show_verdict(Text("✓ valid", "green"))

        self._session.call(lambda: read_intents(text.encode(errors="replace"), "input"), judged, judged)

    def _send(self, edited: Manifest, dry_run: bool, then: Callable[[Applied], None]) -> None:
        def settled(outcome: Applied | Exception) -> None:
            self._saving = self.area.read_only = False
            if not isinstance(outcome, Exception):
                then(outcome)
            elif self.is_attached:
                self._show_error(outcome, go_there=True)
            else:
                self._session.notify_error(outcome)

        if self._timer:
            self._timer.stop()
        self._timer, self._saving, self.area.read_only = None, True, True
        self._show_verdict(Text("Asking the server…", "dim"))
        self._session.call(partial(self._save, edited, dry_run), settled, settled)

    def _confirm(self, edited: Manifest, applied: Applied) -> None:
        def answered(answer: str | None) -> None:
            if answer == "yes":
                self._send(edited, False, partial(self._saved, edited))

        self._show_verdict(Text("✓ valid", "green"))
        if self.is_active:
            self.app.push_screen(Confirm("Apply this?", review_page(applied, self._session.status)), answered)

    def _saved(self, edited: Manifest, applied: Applied) -> None:
        self._loaded = edited
        self._session.notify(applied_message(applied))
        self._close(edited.yaml)

    def _close(self, applied_yaml: str | None) -> None:
        if self.is_active:
            self.dismiss(applied_yaml)

    def _show_error(self, error: Exception, go_there: bool = False) -> None:
        line, cause = getattr(error, "line", None), getattr(error, "cause", None) or error_text(error)
        self._show_verdict(plain(f"✗ line {line}: {cause}" if line else f"✗ {cause}", "bold red"), line)
        if line and go_there:
            self.area.move_cursor((line - 1, 0), center=True)
            self.area.action_cursor_line_end()

    def _show_verdict(self, words: Text, bad_line: int | None = None) -> None:
        if self.is_attached:
            self.verdict.show(words)
            self.area.mark(bad_line)
