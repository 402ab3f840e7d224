"""One format for the logs of all of Setpoint's processes: lines of text, or of JSON."""

import contextlib
import json
import logging
import os
import shutil
import traceback
from datetime import UTC, datetime
from pathlib import Path

FORMAT_VARIABLE = "SETPOINT_LOG_FORMAT"
FILE_VARIABLE = "SETPOINT_LOG_FILE"  # the file to which standard error is appended, if Setpoint keeps it
MAX_FILE_BYTES = 8 * 2**20
_TAIL_BYTES = 8192
_FRAMES_SHOWN = 12  # the innermost


def configure(process: str, level: int = logging.INFO) -> None:
    file = os.environ.get(FILE_VARIABLE)
    handler = _Trimming(Path(file)) if file else logging.StreamHandler()
    handler.setFormatter(Formatter(process, as_json=os.environ.get(FORMAT_VARIABLE, "").lower() == "json"))
    logging.basicConfig(level=level, handlers=[handler])
    logging.captureWarnings(True)


def trim(file: Path) -> None:
    """Move a full log to NAME.old. It is copied and emptied, since its writers keep it open."""
    with contextlib.suppress(OSError):
        if file.stat().st_size > MAX_FILE_BYTES:
            with contextlib.suppress(OSError):  # on a full disk, making room matters more than the copy
                shutil.copyfile(file, file.with_suffix(".old"))
            os.truncate(file, 0)


def last_line(file: Path) -> str:
    try:
        with file.open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return log.read().decode(errors="replace").strip().rpartition("\n")[2]
    except OSError:
        return ""


class _Trimming(logging.StreamHandler):  # type: ignore[type-arg]
    """Each process bounds its own log, since it may outlive the control plane."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file

    def emit(self, record: logging.LogRecord) -> None:
        trim(self._file)
        super().emit(record)


class Formatter(logging.Formatter):
    """A record's `fields`, given in `extra`, become keys of its JSON."""

    def __init__(self, process: str, as_json: bool) -> None:
        super().__init__()
        self._process, self._as_json = process, as_json

    def format(self, record: logging.LogRecord) -> str:
        at, level = datetime.fromtimestamp(record.created, UTC), record.levelname.lower()
        message = record.getMessage().strip()
        failure = _failure(record.exc_info[1]) if record.exc_info and record.exc_info[1] else ""
        if self._as_json:
            entry = {"time": at.isoformat(timespec="milliseconds"), "level": level, "process": self._process}
            entry |= {"message": message, **getattr(record, "fields", {}), **({"error": failure} if failure else {})}
            return json.dumps(entry, default=str)
        # Whatever a message quotes stays on its line, and cannot pass for another record.
        line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message)
        mark = f"{level}: " if record.levelno >= logging.WARNING else ""
        return f"{at.astimezone():%Y-%m-%d %H:%M:%S} {mark}{line}\n{failure}".rstrip()


def _failure(error: BaseException) -> str:
    """An exception's message may quote a prompt or a key, so only the operating system's own is shown."""
    said = f": {error}" if isinstance(error, OSError) else ""
    return "".join(traceback.format_tb(error.__traceback__, -_FRAMES_SHOWN)) + type(error).__name__ + said
