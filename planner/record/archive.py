"""What the record stores, and what it asks of the store. Times are seconds on the record's own clock."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from pydantic import BaseModel

from engine.reports import Cursor
from intent.report import Cause


class Rollup(NamedTuple):
    """Part or all of what happened in `span` seconds from `start`. Rollups of the same span and start add up."""

    span: int
    start: int
    body: bytes


class Gap(BaseModel):
    """A time in which the gateway saw nothing."""

    start: float
    end: float
    cause: Cause
    rates: dict[str, float] = {}  # requests a second, by class, at which it is charged
    cut: dict[str, int] = {}  # requests that were open, by class


class Contact(BaseModel):
    """The last that was heard of the gateway."""

    at: float
    cursor: Cursor
    open: dict[str, int] = {}  # requests, by class
    unanswered: dict[str, int] = {}  # of those, the ones with no first token yet
    ended: Cause | None = None  # why nothing more may be heard, where that is known


class Bookmark(BaseModel):
    """Where the record stands. It is stored together with the rollups, so nothing is counted twice."""

    began: float
    at: float
    wall: float  # the system's clock at `at`
    offset: int  # from the monotonic clock
    boot: str  # while it is the same, so is the monotonic clock
    rolled: int  # spans that end by this time have their rollups
    contact: Contact | None = None
    down_at: float | None = None  # by the system's clock, when `setpoint down` was run
    first_seen: dict[str, int] = {}  # by class


class Archive(Protocol):
    def bookmark(self) -> Bookmark | None: ...
    def gaps(self) -> list[Gap]: ...
    def rollups(self, span: int, start: int, end: int) -> list[Rollup]: ...

    def store(
        self, bookmark: Bookmark, rollups: Sequence[Rollup], gaps: Sequence[Gap], kept: Mapping[int, int]
    ) -> bool:
        """All or nothing, and whether it could. `kept` says, by span, how many of the latest starts stay."""


class NullArchive:
    """For a record that need not outlast its process."""

    def bookmark(self) -> None:
        return None

    def gaps(self) -> list[Gap]:
        return []

    def rollups(self, span: int, start: int, end: int) -> list[Rollup]:
        return []

    def store(
        self, bookmark: Bookmark, rollups: Sequence[Rollup], gaps: Sequence[Gap], kept: Mapping[int, int]
    ) -> bool:
        return False
