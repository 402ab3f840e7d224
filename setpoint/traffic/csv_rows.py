"""Azure's CSV format, also after a trip through a spreadsheet."""

import csv
import io
import re
import reprlib
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from intent.errors import InputError
from setpoint.traffic.row import Row, count

COLUMNS = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")
MAX_TITLE_LINES = 20
_YEAR_FIRST = re.compile(r"^(\d{4})[/.-](\d\d?)[/.-](\d\d?)[ T]+(\d\d?):")


def csv_rows(text: str, source: str) -> Iterator[Row]:
    if not text.strip():
        return
    lines = io.StringIO(text)
    header_line, delimiter, header = _find_header(lines, source)
    positions = [header.index(column.lower()) for column in COLUMNS]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if (
                not "".join(cells).strip()
                or cells[0].startswith("#")
                or (cells[0][:1].isalpha() and _names(cells) == header)
            ):
                continue
            if len(cells) <= max(positions) or "".join(cells[len(header) :]).strip():
                raise ValueError(f"has {len(cells)} cells where the header has {len(header)}; mend or remove the row")
            time, prompt, output = (cells[position].strip() for position in positions)
            yield Row(_time_s(time), count(prompt, COLUMNS[1]), count(output, COLUMNS[2]))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{source}:{header_line + reader.line_num}: {error}") from error


def _find_header(lines: Iterator[str], source: str) -> tuple[int, str, list[str]]:
    """Its line number, the delimiter that it shows, and its names."""
    for line_number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        for delimiter in ",;\t|":
            names = _names(line.split(delimiter))
            if all(names.count(column.lower()) == 1 for column in COLUMNS):
                return line_number, delimiter, names
    raise InputError(f"{source}:1: not a trace; expected JSON, or a CSV header with {', '.join(COLUMNS)} once each")


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in cells]


def _time_s(text: str) -> float:
    """Only dates that begin with the year are read: 01/02/2024 is two different days."""
    padded = _YEAR_FIRST.sub(lambda date: "{}-{:0>2}-{:0>2} {:0>2}:".format(*date.groups()), text)
    try:
        moment = datetime.fromisoformat(padded.removesuffix("UTC").strip()) if ":" in text else None
    except ValueError:
        moment = None
    if moment is None:
        raise ValueError(f"TIMESTAMP is {reprlib.repr(text)}; write it like 2023-11-16 18:15:46.68")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
