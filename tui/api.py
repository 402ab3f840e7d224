"""What the console needs of a server, and one look at it."""

from dataclasses import dataclass
from typing import Any, Protocol

from intent.status import Series, Status
from planner.plan import Plan

PLOTTED_SECONDS = 180
LISTED_PLANS = 50


class Api(Protocol):
    """Called from several threads. A failure is an exception whose text is fit for the operator."""

    def status(self) -> Status: ...

    def plans(self, limit: int) -> list[Plan]: ...

    def series(self, seconds: int) -> list[Series]: ...

    def translate(self, text: str) -> dict[str, Any]: ...

    def accept(self, translation: dict[str, Any]) -> "Stored": ...

    def approve(self, plan_id: int) -> Plan: ...

    def rollback(self, plan_id: int) -> Plan: ...

    def freeze(self) -> str: ...

    def resume(self) -> str: ...


class Stored(Protocol):
    @property
    def warnings(self) -> list[str]: ...


@dataclass(frozen=True)
class Snapshot:
    status: Status
    plans: list[Plan]
    series: list[Series]


def look(api: Api) -> Snapshot:
    return Snapshot(api.status(), api.plans(LISTED_PLANS), api.series(PLOTTED_SECONDS))
