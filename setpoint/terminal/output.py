"""Results go to standard output, and everything else to standard error. No string is ever read as markup."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

from pydantic_core import to_jsonable_python
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from intent.errors import InputError
from tui.text.wording import plain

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


def print_result(as_json: bool, document: object, *lines: RenderableType) -> None:
    """A command's result: the document with --json, and otherwise the lines."""
    if as_json:
        print_json(document)
    else:
        say(*lines)


def print_json(document: object) -> None:
    print(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2))


def require_one_form(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise InputError("--csv and --json are two forms of the same result; choose one")


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Names begin with a letter or a digit, so no spreadsheet takes one for a formula."""
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def print_file(text: str) -> None:
    """In UTF-8 whatever the locale is, so that it reads back as it was."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())


@contextmanager
def working(doing: str) -> Iterator[Callable[[str], None]]:
    """A spinner, where standard error is a terminal. What it yields replaces the words beside it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with console(stderr=True).status(plain(doing), refresh_per_second=6) as spinner:
        yield lambda words: spinner.update(plain(words))


def moment(at: datetime | None) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}" if at else "-"


def table(headings: Sequence[str], rows: Iterable[Sequence[RenderableType]], if_empty: str = "") -> RenderableType:
    """Only the last column wraps. With no rows, the text `if_empty` replaces the table."""
    cells = [[plain(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    if if_empty and not cells:
        return if_empty
    if lines := _aligned([[Text(heading.upper(), "dim") for heading in headings], *cells]):
        return lines
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        grid.add_column(heading.upper(), no_wrap=heading != headings[-1], overflow="fold")
    for row in cells:
        grid.add_row(*row)
    return grid


def _aligned(rows: Sequence[Sequence[RenderableType]]) -> Text | None:
    """The same table, where nothing has to wrap. Laying out a Table takes most of a millisecond for each row."""
    texts = [
        [cell for cell in row if isinstance(cell, Text) and cell.plain.isprintable() and not cell.justify]
        for row in rows
    ]
    if any(len(row) != len(rows[0]) for row in texts):
        return None
    widths = [max(cell.cell_len for cell in column) + 2 for column in zip(*texts, strict=True)]
    if sum(widths) - 2 > console().width:
        return None
    lines = (
        Text.assemble(
            *(part for cell, width in zip(row, widths, strict=True) for part in (cell, " " * (width - cell.cell_len)))
        )
        for row in texts
    )
    return Text("\n").join(lines)
