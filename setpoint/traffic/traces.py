"""Reads a recorded trace: Mooncake's JSON lines, Azure's CSV, or agent sessions."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from intent.errors import InputError
from intent.tree import encoding_of
from setpoint.traffic.csv_rows import csv_rows
from setpoint.traffic.json_rows import is_json, json_rows
from setpoint.traffic.row import Row

MAX_FILE_BYTES = 256 * 2**20  # once unpacked
MAX_REQUESTS = 2_000_000
MAX_BLOCK_USES = 30_000_000
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".gz")


class TraceRequest(NamedTuple):
    arrival_s: float  # since the trace's first request
    prompt_tokens: int
    output_tokens: int
    blocks: tuple[int, ...] = ()  # the prompt's blocks in order; equal ids mean equal text


@dataclass(frozen=True)
class Trace:
    name: str
    requests: list[TraceRequest]  # by arrival, and never empty
    block_tokens: int | None  # None if the trace says nothing about prefixes

    @property
    def duration_s(self) -> float:
        return self.requests[-1].arrival_s


def read_trace(path: Path | str) -> Trace:
    """Read a file, or every trace file in a folder. Raises InputError, naming the file and the line."""
    path = Path(path)
    requests: list[TraceRequest] = []
    block_sizes: set[int] = set()
    ids: dict[object, dict[int | str, int]] = {}  # by scope; they are numbered anew, so that scopes cannot collide
    known = uses = 0
    for row in _rows(path):
        scope = ids.setdefault(row.scope, {})
        for block in row.blocks:
            if block not in scope:
                scope[block] = known
                known += 1
        if row.blocks:
            block_sizes.add(row.block_tokens)
        blocks = tuple(map(scope.__getitem__, row.blocks))
        requests.append(TraceRequest(row.time_s, row.prompt_tokens, row.output_tokens, blocks))
        uses += len(blocks)
        if len(requests) > MAX_REQUESTS or uses > MAX_BLOCK_USES:
            raise InputError(f"{path}: over {MAX_REQUESTS:,} requests or {MAX_BLOCK_USES:,} block ids; use a part")
    if not requests:
        raise InputError(f"{path}: holds no requests; see docs/traces.md for the formats")
    if len(block_sizes) > 1:
        raise InputError(f"{path}: mixes blocks of {sorted(block_sizes)} tokens; read each size by itself")
    requests.sort(key=lambda request: request.arrival_s)
    start_s = requests[0].arrival_s
    requests = [request._replace(arrival_s=round(request.arrival_s - start_s, 9)) for request in requests]
    return Trace(path.name or str(path), requests, min(block_sizes, default=None))


def trace_files(path: Path) -> list[Path]:
    """Those directly in a folder, or the file itself."""
    if not path.is_dir():
        return [path]
    visible = (file for file in path.iterdir() if not file.name.startswith(".") and file.is_file())
    return sorted(file for file in visible if file.suffix.lower() in _SUFFIXES)


def _rows(path: Path) -> Iterator[Row]:
    try:
        for file in trace_files(path):
            text = _read_text(file)
            reader = json_rows if is_json(text) else csv_rows
            yield from reader(text, str(file))
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from error


def _read_text(file: Path) -> str:
    with file.open("rb") as stream:
        try:
            packed = stream.peek(2).startswith(b"\x1f\x8b")
            data = (gzip.GzipFile(fileobj=stream) if packed else stream).read(MAX_FILE_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{file}: the gzip file is cut short or damaged; fetch it again") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{file}: over {MAX_FILE_BYTES // 2**20} MiB; use a part")
    if data.startswith(b"PK\x03\x04"):
        raise InputError(f"{file}: is a workbook or a zip archive; save it as CSV, or unpack it")
    # Everything that counts in a trace is ASCII, so a title or a note in some legacy encoding does no harm.
    text = data.decode(encoding_of(data), errors="replace")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\x00")
