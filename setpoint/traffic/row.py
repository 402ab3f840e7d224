"""One request as a trace file states it, and the checks that all formats share."""

import math
import re
import reprlib
from collections.abc import Sequence
from typing import NamedTuple

MAX_TOKENS = 100_000_000
_LARGEST = 1e19  # holds a date in nanoseconds, and leaves sums finite
_GROUPED = re.compile(r"[1-9]\d{0,2}([,'’ \u00a0\u202f])\d{3}(\1\d{3})*")


class Row(NamedTuple):
    time_s: float
    prompt_tokens: int
    output_tokens: int
    blocks: Sequence[int | str] = ()
    block_tokens: int = 0
    scope: object = None  # block ids are equal only within one scope


def number(value: object, field: str) -> float:
    """Raises ValueError unless `value` is, or spells, a number from 0 up, of a sane size."""
    try:
        found = float(value) if isinstance(value, int | float | str) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        found = math.nan
    if not 0 <= found <= _LARGEST:
        raise ValueError(f"{field} is {reprlib.repr(value)}; write a number from 0 up, of at most 19 digits")
    return found


def count(value: object, field: str) -> int:
    """A number of tokens, also as a spreadsheet formats it. A count is whole, so 1,234 can mean only one thing."""
    spelled = value
    if isinstance(value, str) and not value.isdigit():
        spelled = re.sub(r"[.,]0{1,2}$", "", value.strip())
        if _GROUPED.fullmatch(spelled):
            spelled = re.sub(r"\D", "", spelled)
        elif re.fullmatch(r"[1-9]\d{0,2}\.000", spelled):
            raise ValueError(f"{field} is {value!r}, which can be read in two ways; write it without the point")
    found = number(spelled, field)
    if not found.is_integer() or found > MAX_TOKENS:
        raise ValueError(f"{field} is {reprlib.repr(value)}; write a whole number of tokens up to {MAX_TOKENS:,}")
    return int(found)
