"""What the API answers to a change of intents, and to a sentence."""

from typing import Any

from pydantic import BaseModel

from intent.objective import Objective
from planner.model.plan import Change


class Applied(BaseModel):
    """What storing or deleting intents did or, on a dry run, would do."""

    intents: list[dict[str, Any]] = []  # in canonical form
    created: list[str] = []
    changed: list[str] = []
    unchanged: list[str] = []
    deleted: list[str] = []
    warnings: list[str] = []
    readings: list[str] = []  # how each new `text` was read, and what was assumed
    changes: list[Change] = []
    predicted: dict[str, float] = {}  # on a dry run, for every intent; named as in a plan
    baseline: dict[str, float] = {}  # the same prediction without the change
    targets: dict[str, list[Objective]] = {}  # for each prediction
    missed: list[str] = []  # the predictions that miss a target
    commands: list[str] = []  # the tc commands that equal the changes to links


class Manifest(BaseModel):
    """Stored intents as YAML that applies again unchanged."""

    yaml: str
    etag: str
