"""One format for the logs of all of Setpoint's processes: lines of text, or of JSON."""

import json
import logging
import os
import traceback
from datetime import UTC, datetime

FORMAT_VARIABLE = "SETPOINT_LOG_FORMAT"
_FRAMES_SHOWN = 12  # the innermost


def configure(process: str, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(process, as_json=os.environ.get(FORMAT_VARIABLE, "").lower() == "json"))
    logging.basicConfig(level=level, handlers=[handler])
    logging.captureWarnings(True)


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
