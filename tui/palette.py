"""The command palette. Textual's own opens a screen and searches later, so it loses `:plans` and enter typed fast."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text
from textual.binding import Binding
from textual.fuzzy import FuzzySearch

from tui.input_line import InputLine
from tui.text.wording import plain
from tui.widgets.basic import LiveText

OFFERED = 8
LONGEST_QUERY = 80


class Command(NamedTuple):
    name: str
    about: str
    action: str


def ranked(query: str, commands: Sequence[Command]) -> list[Command]:
    """An exact match first, then names that begin with the query, then fuzzy matches."""
    query = " ".join(query.casefold().split())[:LONGEST_QUERY]
    search = FuzzySearch()

    def score(command: Command) -> tuple[bool, bool, float]:
        begins = command.name.startswith(query)
        return command.name == query, begins, 1 if begins else search.match(query, command.name)[0]

    scores = {command: score(command) for command in commands}
    return sorted((command for command in commands if scores[command][2]), key=scores.__getitem__, reverse=True)


class Palette(InputLine):
    BINDINGS = [
        Binding("enter", "submit", "run"),
        Binding("down,tab", "move(1)", "next"),
        Binding("up,shift+tab", "move(-1)", "previous"),
    ]

    def __init__(self) -> None:
        super().__init__(":", "a view, a command or an intent")
        self.offers = LiveText(id="offers")
        self._commands: Sequence[Command] = ()
        self._found: list[Command] = []
        self._index = 0

    @property
    def chosen(self) -> Command | None:
        return self._found[self._index] if self._found else None

    def open(self, commands: Sequence[Command]) -> None:
        self._commands = commands
        self.clear()
        self.watch_value()

    def on_blur(self) -> None:
        self.offers.show(Text())

    def watch_value(self) -> None:
        if self._commands:
            self._found, self._index = ranked(self.value, self._commands), 0
            self._draw()

    def action_move(self, step: int) -> None:
        self._index = (self._index + step) % max(len(self._found), 1)
        self._draw()

    def _draw(self) -> None:
        first = max(0, self._index - OFFERED + 1)
        lines = [
            Text.assemble(
                plain(f" {each.name:<20} ", "bold reverse" if each is self.chosen else "bold"),
                plain(f" {each.about}", "dim"),
            )
            for each in self._found[first : first + OFFERED]
        ]
        self.offers.show(Text("\n").join(lines) if lines else Text(" Nothing has that name.", "dim"))
