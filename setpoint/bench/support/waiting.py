"""Waiting for a condition, with a timeout that does not depend on the machine's speed."""

import time
from collections.abc import Callable
from typing import TypeVar

from setpoint.terminal.output import Failure

T = TypeVar("T")


def within(seconds: float, condition: Callable[[], T | None], poll_s: float = 0.1) -> T | None:
    """The first true result, if any. It counts polls and not seconds, so a starved machine gets more time."""
    for _ in range(round(seconds / poll_s)):
        if result := condition():
            return result
        time.sleep(poll_s)
    return condition()


def wait_for(condition: Callable[[], T | None], what: str, within_s: float = 180) -> T:
    if not (result := within(within_s, condition, poll_s=0.25)):
        raise Failure(f"waited {within_s:.0f} s in vain for {what}")
    return result
