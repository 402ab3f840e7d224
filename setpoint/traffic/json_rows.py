"""The JSON formats: Mooncake's requests, and agent sessions."""

import json
import re
from collections.abc import Iterator
from typing import Any

from intent.errors import InputError
from setpoint.traffic.row import Row, count, number

MOONCAKE_BLOCK_TOKENS = 512
MAX_SUBAGENT_DEPTH = 8
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\[\]]+|(?:#|//).*)*+")


def is_json(text: str) -> bool:
    gap = _BETWEEN_RECORDS.match(text)
    return gap is not None and text.startswith("{", gap.end())


def json_rows(text: str, source: str) -> Iterator[Row]:
    """Records may stand one a line, spread over lines, or in one list."""
    for line, record in _records(text, source):
        try:
            fields = _fields(record)
            if "requests" in fields:
                local = fields.get("hash_id_scope", "local") != "global"
                yield from _turns(fields, Row(0, 0, 0, (), _block_tokens(fields), object() if local else None))
            else:
                yield _request(fields)
        except ValueError as error:
            raise InputError(f"{source}:{line}: {error}") from error


def _records(text: str, source: str) -> Iterator[tuple[int, object]]:
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_RECORDS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            record, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A row that is cut short is noticed only where the next one begins.
            at = line if error.colno == 1 else error.lineno
            raise InputError(f"{source}:{at}: not valid JSON ({error.msg}); mend or remove the row") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{source}:{line}: nested too deeply, or a number is too long") from error
        yield line, record
    if text.lstrip().startswith("[") and not text.rstrip().endswith("]"):
        raise InputError(f"{source}:{line}: the list is never closed; the file may be cut short")


def _request(fields: dict[str, Any]) -> Row:
    return Row(
        number(_need(fields, "timestamp"), "timestamp") / 1000,
        count(_need(fields, "input_length"), "input_length"),
        count(_need(fields, "output_length"), "output_length"),
        _blocks(fields),
        MOONCAKE_BLOCK_TOKENS if fields.get("block_size") is None else _block_tokens(fields),
    )


def _turns(agent: dict[str, Any], base: Row, depth: int = 0) -> Iterator[Row]:
    """An agent's requests, and its subagents', whose times count from their own start."""
    if not isinstance(agent["requests"], list) or depth > MAX_SUBAGENT_DEPTH:
        raise ValueError(f"requests must be a list, with subagents at most {MAX_SUBAGENT_DEPTH} deep")
    for index, turn in enumerate(agent["requests"], 1):
        try:
            fields = _fields(turn)
            row = base._replace(time_s=base.time_s + number(_need(fields, "t"), "t"))
            if "requests" in fields:
                yield from _turns(fields, row, depth + 1)
            else:
                prompt, output = count(_need(fields, "in"), "in"), count(_need(fields, "out"), "out")
                yield row._replace(prompt_tokens=prompt, output_tokens=output, blocks=_blocks(fields))
        except ValueError as error:
            raise ValueError(f"request {index}: {error}") from error


def _fields(record: object) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError("a request must be a JSON object")
    return {key.strip().lower(): value for key, value in record.items()}


def _need(fields: dict[str, Any], key: str) -> Any:
    if fields.get(key) is None:
        raise ValueError(f"{key} is missing; see docs/traces.md for the formats")
    return fields[key]


def _block_tokens(fields: dict[str, Any]) -> int:
    if not (tokens := count(_need(fields, "block_size"), "block_size")):
        raise ValueError("block_size is 0; write the tokens in a block")
    return tokens


def _blocks(fields: dict[str, Any]) -> list[int | str]:
    blocks = fields.get("hash_ids")
    if blocks is None:
        return []
    if isinstance(blocks, list) and (set(map(type, blocks)) <= {int, str} or all(map(_is_exact, blocks))):
        return blocks
    raise ValueError("hash_ids must be a list of whole numbers or strings")


def _is_exact(block: object) -> bool:
    """Beyond 2**53, two ids may have been rounded to one."""
    return type(block) is float and block.is_integer() and abs(block) < 2**53
