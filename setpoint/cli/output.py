"""Results go to standard output, and everything else to standard error. No string is ever read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence

from pydantic_core import to_jsonable_python
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tui.wording import plain

REFUSED, BAD_INPUT, INTERRUPTED = 1, 2, 130
PIPE_WIDTH = 200  # so that a row stays one line for grep


class Failure(Exception):
    """Ends the command with a message and an exit status."""

    def __init__(self, message: str, status: int = REFUSED) -> None:
        super().__init__(message)
        self.status = status


def console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(*parts: RenderableType, stderr: bool = False) -> None:
    out = console(stderr)
    with out.capture() as capture:
        for part in parts:
            out.print(plain(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str | Text))
    out.file.writelines(f"{line.rstrip()}\n" for line in capture.get().splitlines())
    out.file.flush()


def warn(message: str, kind: str = "warning") -> None:
    say(Text.assemble((f"{kind}: ", "bold red" if kind == "error" else "yellow"), plain(message)), stderr=True)


def print_json(document: object) -> None:
    print(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[RenderableType]]) -> Table:
    """Only the last column wraps."""
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        grid.add_column(heading.upper(), no_wrap=heading != headings[-1], overflow="fold")
    for row in rows:
        grid.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    return grid
