"""A configuration on probation expires by itself, so a dead control plane cannot leave one behind."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Lease(Generic[T]):
    """The last confirmed value, and at most one trial value that overrides it for a while."""

    def __init__(self, confirmed: T, clock: Callable[[], float] = time.monotonic) -> None:
        self._confirmed = confirmed
        self._clock = clock
        self._trial: tuple[T, float] | None = None

    def set(self, value: T, expires_s: float | None = None) -> None:
        """With no expiry, the value is confirmed."""
        if expires_s is None:
            self._confirmed, self._trial = value, None
        else:
            self._trial = value, self._clock() + expires_s

    @property
    def value(self) -> T:
        trial = self._trial
        return trial[0] if trial and self._clock() < trial[1] else self._confirmed
