"""From a sentence to stored intents: questions and their answers, the read-back with its effect, and a yes."""

from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from planner.reports.results import Applied, Manifest
from tui.api import Api
from tui.desk import Desk, cause_of
from tui.dialogs import ConfirmReading
from tui.editor import Editor
from tui.entry import Line
from tui.pages.review import applied_news, review_page
from tui.text.wording import plain
from tui.widgets.basic import LiveText

INVITATION = "Press i and say what you want: chat should start answering within a second"

Reading = dict[str, Any]


class SentenceLine(Line):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "read back")]

    def __init__(self, desk: Desk) -> None:
        super().__init__("›", INVITATION)
        self.prompt = LiveText(id="prompt")
        self._desk = desk
        self._text = ""  # the sentence, while the line is free for an answer
        self._answers: list[str] = []
        self._turn = 0

    def on_input_submitted(self, event: Line.Submitted) -> None:
        event.stop()
        if words := event.value.strip():
            text, answers = (self._text, [*self._answers, words]) if self._text else (words, [])
            self._turn += 1
            self.prompt.show(Text("Reading…", "dim"))
            heard = partial(self._heard, self._turn, event.value, text, answers)
            self._desk.call(partial(_read, self._desk.api, text, answers), heard, heard)

    def action_leave(self) -> None:
        self._turn += 1
        self._offer_again(self._text or self.value)
        super().action_leave()

    def _heard(
        self, turn: int, typed: str, text: str, answers: list[str], outcome: tuple[Reading, Applied] | Exception
    ) -> None:
        if turn != self._turn:
            return
        if typed != self.value or not self.screen.is_active or self.screen.focused is not self:
            # The operator has gone on, and the next key must not answer a dialog that they have not seen.
            self._offer_again(self._text or self.value)
        elif isinstance(outcome, Exception):
            self._offer_again(text)
            self.prompt.show(plain(f"✗ {cause_of(outcome)}", "bold red"))
        elif "question" in outcome[0]:
            self._text, self._answers, self.placeholder = text, answers, "Your answer; esc brings the sentence back"
            self.clear()
            so_far = plain(" · ".join([text, *answers]), "dim")
            self.prompt.show(Text.assemble(so_far, "\n", plain(outcome[0]["question"], "bold yellow")))
        else:
            reading, effect = outcome
            self._offer_again(text)
            page = review_page(effect, self._desk.status, reading["read_back"], reading["assumptions"])
            self.app.push_screen(ConfirmReading("Apply this?", page), partial(self._decided, text, reading))

    def _decided(self, text: str, reading: Reading, answer: str | None) -> None:
        desk = self._desk

        def corrected(yaml: str | None) -> None:
            if yaml is not None:
                self._done(text)

        def stored(applied: Applied) -> None:
            self._done(text)
            desk.tell(applied_news(applied))

        if answer == "yes":
            desk.change(partial(desk.api.accept, reading), stored)
        elif answer == "edit":
            load = partial(Manifest, yaml=reading["yaml"], etag=reading["etag"])
            editor = Editor(desk, "Correct the reading", load, partial(_save_corrected, desk.api, text, reading))
            self.app.push_screen(editor, corrected)

    def _done(self, text: str) -> None:
        if self.value == text:
            self.clear()
            if self.screen.focused is self:
                self.action_leave()

    def _offer_again(self, text: str) -> None:
        self._text, self._answers, self.placeholder = "", [], INVITATION
        self.prompt.show(Text())
        if text != self.value:
            self.put(text)


def _read(api: Api, text: str, answers: list[str]) -> tuple[Reading, Applied]:
    reading = api.translate(text, answers)
    return reading, Applied() if "question" in reading else api.accept(reading, dry_run=True)


def _save_corrected(api: Api, text: str, reading: Reading, edited: Manifest, dry_run: bool) -> Applied:
    """The correction goes first: the server tells what the sentence said by comparing it with what is stored."""
    warnings = []
    if not dry_run and edited.yaml != reading["yaml"]:
        try:
            api.correct(text, edited.yaml)
        except Exception as error:
            warnings.append(f"The correction is not remembered: {cause_of(error)}")
    applied = api.apply(edited.yaml, dry_run=dry_run, delete=reading.get("removed", []), if_match=edited.etag)
    return applied.model_copy(update={"warnings": applied.warnings + warnings})
