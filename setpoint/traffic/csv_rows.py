"""The CSV formats of Azure and BurstGPT, also after a trip through a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from intent.errors import InputError
from setpoint.traffic.external_sort import Array, FileArray
from setpoint.traffic.hints import Hints, TimeUnit
from setpoint.traffic.row import MAX_TOKENS, Rows, count, number
from setpoint.traffic.times import DateReader, TimeUnitReader

MAX_TITLE_LINES = 20
BATCH_ROWS = 1024
_FORMATS: dict[tuple[str, str, str], TimeUnit | None] = {  # the columns, and the unit of times that are numbers
    ("TIMESTAMP", "ContextTokens", "GeneratedTokens"): None,
    ("Timestamp", "Request tokens", "Response tokens"): "s",
}
_NUMBER = re.compile(r"[\d.,'’ \u00a0\u202f]+")
_GROUPED = r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
_EPOCH = datetime(1970, 1, 1)


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    columns: tuple[str, str, str]


def csv_rows(text: Iterator[str], hints: Hints) -> Iterator[Rows]:
    lines = chain.from_iterable(map(io.StringIO, text))
    header = _find_header(lines)
    table = _Table(header, hints)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    held = FileArray(np.float64)  # the rows from the first date that can be read in two ways, until the file is read
    try:
        line = header.line + 1
        while batch := list(islice(reader, BATCH_ROWS)):
            values = table.values(batch, line)
            if table.ambiguity:
                held.append(values.ravel())
            elif len(values):
                yield Rows(values[:, 0], values[:, 2], values[:, 3])
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{error}; fix or remove the row", line=header.line + reader.line_num) from error
    if table.ambiguity and table.dates.order is None:
        raise table.ambiguity
    for start in range(0, len(held), 4 * BATCH_ROWS):
        values = held.read(start, start + 4 * BATCH_ROWS).reshape(-1, 4)
        yield Rows(values[:, int(table.dates.order == "day-first")], values[:, 2], values[:, 3])


class _Table:
    def __init__(self, header: _Header, hints: Hints) -> None:
        self._header = header
        self._positions = [header.names.index(name) for name in _names(list(header.columns))]
        self._unit, self.dates = TimeUnitReader(hints.time_unit), DateReader(hints.date_order)
        self._commas_group: bool | None = None  # digits by the thousand, and do not start the decimals
        self._has_numbers: bool | None = None  # for times, and not dates
        self.ambiguity: InputError | None = None  # about the first date that can be read in two ways

    def values(self, batch: list[list[str]], line: int) -> Array:
        """For each request: its time with the month first, and with the day first; its prompt and output tokens."""
        try:
            values = self._plain(batch)
        except (ValueError, TypeError):
            values = np.array(list(self._one_by_one(batch, line)), np.float64).reshape(-1, 4)
        if self._has_numbers and len(values):
            values[:, :2] = self._unit.seconds(values[:, :2], _FORMATS[self._header.columns])
        return values

    def _plain(self, batch: list[list[str]]) -> Array:
        """The fast way, for rows as a program writes them. Raises ValueError or TypeError for any others."""
        if set(map(len, batch)) != {len(self._header.names)} or any(cells[0][:1] == "#" for cells in batch):
            raise ValueError
        times, prompts, outputs = (list(map(itemgetter(position), batch)) for position in self._positions)
        values = np.empty((len(batch), 4))
        values[:, 2], values[:, 3] = list(map(float, prompts)), list(map(float, outputs))
        if not "".join(prompts + outputs).isdigit() or values[:, 2:].max() > MAX_TOKENS:
            raise ValueError
        if self._has_numbers and (self._header.delimiter == "," or "." not in "".join(times)):
            values[:, 0] = list(map(float, times))
            if not "".join(times).replace(".", "").isdigit() or max(map(len, times)) > 19:
                raise ValueError
        elif self._has_numbers is False and all(":" in time for time in times):
            moments = list(map(datetime.fromisoformat, times))
            epoch = _EPOCH.replace(tzinfo=UTC if moments[0].tzinfo else None)
            values[:, 0] = [(moment - epoch).total_seconds() for moment in moments]
        else:
            raise ValueError
        values[:, 1] = values[:, 0]
        return values

    def _one_by_one(self, batch: list[list[str]], line: int) -> Iterator[tuple[float, float, int, int]]:
        names, columns = self._header.names, self._header.columns
        for cells in batch:
            try:
                if _is_request(cells, names):
                    if len(cells) <= max(self._positions) or "".join(cells[len(names) :]).strip():
                        cause = f"has {len(cells)} cells where the header has {len(names)}"
                        raise ValueError(f"{cause}; fix or remove the row")
                    time, prompt, output = (cells[position].strip() for position in self._positions)
                    yield *self._times(time, line), count(prompt, columns[1]), count(output, columns[2])
            except ValueError as error:
                raise InputError(str(error), line=line) from error
            line += 1 + "".join(cells).count("\n")

    def _times(self, text: str, line: int) -> tuple[float, float]:
        column = self._header.columns[0]
        if self._has_numbers is None:
            self._has_numbers = ":" not in text and bool(_FORMATS[self._header.columns] or _NUMBER.fullmatch(text))
        if self._has_numbers:
            self._check_commas(text, column)
            return (_number(text, column, self._header.delimiter),) * 2
        month_first, day_first = self.dates.readings(text, column)
        if month_first != day_first and self.ambiguity is None:
            cause = f"{column} is {text[:40]!r}, and no row shows whether the day or the month comes first"
            self.ambiguity = InputError(f"{cause}; set --date-order to month-first or day-first", line=line)
        return month_first, day_first

    def _check_commas(self, text: str, column: str) -> None:
        if "," in text:
            groups = bool(re.fullmatch(_GROUPED, text))
            if self._commas_group not in (None, groups):
                cause = f"{column} is {text!r}, and commas in that column seem to be both decimal and for thousands"
                raise ValueError(f"{cause}; save it with decimal points")
            self._commas_group = groups


def _find_header(lines: Iterator[str]) -> _Header:
    for line_number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        for delimiter in ",;\t|":
            names = _names(line.split(delimiter))
            for columns in _FORMATS:
                if all(names.count(name) == 1 for name in _names(list(columns))):
                    return _Header(line_number, delimiter, names, columns)
    expected = ", or with ".join(", ".join(columns) for columns in _FORMATS)
    raise InputError(f"not a trace; expected JSON, or a CSV header with {expected}, once each", line=1)


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in cells]


def _is_request(cells: list[str], names: list[str]) -> bool:
    """Not a blank row, a comment, or the header again."""
    filled = [cell for cell in cells if cell.strip()]
    if not filled or cells[0].startswith("# " if len(filled) > 1 else "#"):
        return False
    return not (filled[0][0].isalpha() and _names(cells) == names)


def _number(text: str, column: str, delimiter: str) -> float:
    """A time, also as a spreadsheet formats it. Where commas part the cells, a point starts the decimals."""
    plain = re.sub(r"(?<=\d)['’ \u00a0\u202f](?=\d{3}(?!\d))", "", text)
    if re.search(r"\de[-+]?\d", plain, re.I):
        raise ValueError(f"{column} is {text[:40]!r}, so digits may be lost; save the column with all of its digits")
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", plain) and delimiter != ",":
        raise ValueError(f"{column} is {text!r}, which can be read in two ways; save the file with commas")
    if re.fullmatch(_GROUPED, plain):
        plain = plain.replace(",", "")
    elif re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+|\.\d{3})", plain):
        plain = plain.replace(".", "")
    return number(plain.replace(",", "."), column)
