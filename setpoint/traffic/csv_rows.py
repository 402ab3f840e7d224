"""Azure's CSV format, also after a trip through a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from intent.errors import InputError
from setpoint.traffic.row import Row, count

COLUMNS = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")
MAX_TITLE_LINES = 20
_DATE_AND_HOUR = re.compile(r"^(\d{1,4})([/.-])(\d\d?)\2(\d{1,4}),?[ T]+(\d\d?)(?=:)")


def csv_rows(text: str, source: str) -> Iterator[Row]:
    if not text.strip():
        return
    lines = io.StringIO(text)
    header_line, delimiter, header = _find_header(lines, source)
    positions = [header.index(column.lower()) for column in COLUMNS]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            filled = [cell for cell in cells if cell.strip()]
            comment = cells and cells[0].startswith("# " if len(filled) > 1 else "#")
            if not filled or comment or (filled[0][0].isalpha() and _names(cells) == header):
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
    iso = _DATE_AND_HOUR.sub(_year_first, text).removesuffix("UTC").strip()
    try:
        moment = datetime.fromisoformat(iso) if ":" in text else None
    except ValueError:
        moment = None
    if moment is None:
        raise ValueError(f"TIMESTAMP is {text[:40]!r}; write it like 2023-11-16 18:15:46.68")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _year_first(found: re.Match[str]) -> str:
    """Left as it is, and so refused, where day and month could be either way round."""
    first, separator, second, third, hour = found.groups()
    if len(first) == 4:
        year, month, day = first, second, third
    elif separator == "." or int(first) > 12 or int(first) == int(second):
        year, month, day = third, second, first
    elif int(second) > 12:
        year, month, day = third, first, second
    else:
        return found[0]
    return f"{year}-{month:0>2}-{day:0>2} {hour:0>2}"
