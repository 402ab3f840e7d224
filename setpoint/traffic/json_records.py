"""The JSON values of a text of any length, one at a time. They may stand one a line, over lines, or in one list."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from intent.errors import InputError

MAX_RECORD_BYTES = 64 * 2**20  # of one request, or one session
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\[\]]+|(?:#|//).*)*+")
_LONGEST_WORD = 32  # an error so near the end of what has been read may come from a word that is cut in two


def is_json(start: str) -> bool:
    return start.startswith("{", _after_gap(start, 0))


def json_records(text: Iterator[str], on_object: Callable[[dict[str, Any]], object]) -> Iterator[tuple[int, object]]:
    """Yields each value with the line on which it starts. `on_object` replaces every object once it is parsed."""
    decode = json.JSONDecoder(object_hook=on_object).raw_decode
    buffer = next(text, "")
    is_list, ended = buffer.lstrip().startswith("["), False
    line, counted, end = 1, 0, 0  # `line` is that of the place `counted`; the last record ends at `end`
    while (start := _after_gap(buffer, end)) < len(buffer) or not ended:
        try:
            record, after = decode(buffer, start)
        except json.JSONDecodeError as error:
            if ended or not (error.pos > len(buffer) - _LONGEST_WORD or error.msg.startswith("Unterminated")):
                # A row that is cut short is noticed only where the next one begins.
                line += buffer.count("\n", counted, start if error.colno == 1 else error.pos)
                raise InputError(f"not valid JSON ({error.msg}); fix or remove the row", line=line) from None
        except (RecursionError, ValueError):
            line += buffer.count("\n", counted, start)
            raise InputError("nested too deeply, or a number is too long", line=line) from None
        else:
            line += buffer.count("\n", counted, start)
            counted, end = start, after
            yield line, record
            continue
        line += buffer.count("\n", counted, end)
        buffer, counted, end = buffer[end:], 0, 0
        if len(buffer) > MAX_RECORD_BYTES:
            cause = f"one request or session is over {MAX_RECORD_BYTES >> 20} MiB; split it"
            raise InputError(cause, line=line + buffer.count("\n", 0, _after_gap(buffer, 0)))
        buffer, ended = _extended(buffer, text)
    if is_list and not buffer.rstrip().endswith("]"):
        raise InputError("the list is never closed; the file may be cut short", line=line)


def _after_gap(text: str, start: int) -> int:
    gap = _BETWEEN_RECORDS.match(text, start)
    return gap.end() if gap else start


def _extended(buffer: str, text: Iterator[str]) -> tuple[str, bool]:
    """Doubles the buffer, so that a long record is parsed only a few times. Also returns whether the text has ended."""
    pieces, length = [buffer], len(buffer)
    for piece in text:
        pieces.append(piece)
        length += len(piece)
        if length > min(2 * len(buffer), MAX_RECORD_BYTES):
            return "".join(pieces), False
    return "".join(pieces), True
