"""What the API answers to a change of intents."""

from typing import Any

from pydantic import BaseModel

from planner.plan import Change


class Applied(BaseModel):
    """What storing or deleting intents did or, on a dry run, would do."""

    intents: list[dict[str, Any]] = []  # in canonical form
    created: list[str] = []
    changed: list[str] = []
    unchanged: list[str] = []
    deleted: list[str] = []
    warnings: list[str] = []
    changes: list[Change] = []
    predicted: dict[str, float] = {}  # as in a plan
    commands: list[str] = []  # the tc commands that equal the changes to links
