import json
import logging

import pytest

from engine.process.logs import Formatter


def formatted(as_json, message, error=None):
    record = logging.LogRecord("any", logging.ERROR, "", 0, "%s", (message,), error and (type(error), error, None))
    return Formatter("gateway", as_json).format(record)


@pytest.mark.parametrize("as_json", [False, True])
def test_an_exception_is_named_and_only_the_operating_systems_is_quoted(as_json):
    line = formatted(as_json, "a step failed", ValueError("cannot encode 'my private prompt'"))
    assert "ValueError" in line and "private" not in line
    assert "No space left" in formatted(as_json, "a tick failed", OSError(28, "No space left on device"))


def test_a_message_stays_on_one_line():
    assert formatted(False, "one\ntwo\x1b[2J").endswith(r" error: one\ntwo\x1b[2J")
    entry = json.loads(formatted(True, "one\ntwo"))
    assert (entry["level"], entry["process"], entry["message"]) == ("error", "gateway", "one\ntwo")
