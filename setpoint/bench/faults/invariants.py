"""What the product must guarantee under any fault, and the errors by which a check says that it did not."""

from collections.abc import Callable
from typing import Literal, TypeVar

from setpoint.bench.support.waiting import within

TIMEOUT_S = 300.0
T = TypeVar("T")
Invariant = Literal["intents", "tokens", "requests", "leftovers", "serving", "recovery", "status"]


class InvariantError(Exception):
    """The product broke an invariant."""

    def __init__(self, invariant: Invariant, message: str) -> None:
        super().__init__(message)
        self.invariant = invariant


class NoEffectError(Exception):
    """A fault did not reach the product, so it proves nothing and does not count."""


def until(what: str, condition: Callable[[], T | None], invariant: Invariant = "recovery") -> T:
    if not (result := within(TIMEOUT_S, condition)):
        raise InvariantError(invariant, f"waited in vain until {what}")
    return result
