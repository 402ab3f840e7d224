"""The text of a trace file, in pieces."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

from intent.errors import InputError

MAX_FILE_BYTES = 16 * 2**30  # once unpacked
PIECE_CHARS = 2**20


def pieces(file: Path) -> Iterator[str]:
    """Each piece ends at the end of a line, unless that line is very long. All line endings become line feeds."""
    too_large = InputError(f"over {MAX_FILE_BYTES / 2**30:g} GiB; use a part")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise too_large
    with file.open("rb") as plain:
        try:
            stream = gzip.GzipFile(fileobj=plain) if plain.peek(2).startswith(b"\x1f\x8b") else plain
            if (start := stream.peek(4)).startswith(b"PK\x03\x04"):
                raise InputError("is a workbook or a zip archive; save it as CSV, or unpack it")
            # Everything that counts in a trace is ASCII, so a title or a note in some legacy encoding does no harm.
            with io.TextIOWrapper(stream, json.detect_encoding(start), errors="replace") as text:
                length = 0
                while piece := text.read(PIECE_CHARS) + text.readline(PIECE_CHARS):
                    if (length := length + len(piece)) > MAX_FILE_BYTES:
                        raise too_large
                    yield piece.replace("\ufeff", "")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError("the gzip file is cut short or damaged; fetch it again") from error
