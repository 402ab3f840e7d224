"""Speculation without text: drafts that come, and are right, as often as the workers found for real requests."""

import random

from engine.reports import Guesses
from engine.scheduler.speculation import Drafter

_DRAFT = 2**32 - 1  # beyond every other token


class SimulatedDrafter(Drafter):
    """One serves all of a virtual worker's sequences."""

    def __init__(self, guesses: Guesses) -> None:
        self._guesses, self._rng = guesses, random.Random(0)

    def draft(self, tokens: list[int], most: int) -> list[int]:
        return [_DRAFT] * most if self._rng.random() * self._guesses.tokens < self._guesses.drafted else []

    def right(self, drafted: int) -> list[int]:
        """The drafts up to the first wrong one."""
        count = 0
        while count < drafted and self._rng.random() * self._guesses.drafted < self._guesses.right:
            count += 1
        return [_DRAFT] * count
