"""Waiting, with a verdict that does not depend on the machine's speed."""

import time
from collections.abc import Callable
from typing import Literal, TypeVar

PATIENCE_S = 300.0
_NAP_S = 0.1
T = TypeVar("T")
Promise = Literal["intents", "tokens", "requests", "leftovers", "serving", "recovery", "status"]


class Broken(Exception):
    """The product did not keep a promise."""

    def __init__(self, promise: Promise, message: str) -> None:
        super().__init__(message)
        self.promise = promise


class Missed(Exception):
    """A fault did not reach the product, so it proves nothing and does not count."""


def within(seconds: float, condition: Callable[[], T | None]) -> T | None:
    """Naps are counted, not the clock: while this process is starved, the product is too."""
    for _ in range(round(seconds / _NAP_S)):
        if result := condition():
            return result
        time.sleep(_NAP_S)
    return condition()


def until(what: str, condition: Callable[[], T | None], promise: Promise = "recovery") -> T:
    if not (result := within(PATIENCE_S, condition)):
        raise Broken(promise, f"waited in vain until {what}")
    return result
