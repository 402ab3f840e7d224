"""The bounds within which the planner may change how many workers each role has."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field, model_validator

from intent.errors import InputError
from intent.fields import Spec

WorkingRole = Literal["both", "prefill", "decode"]


class Bounds(Spec):
    """The fewest and the most workers of one role."""

    least: int = Field(1, alias="min", ge=1, le=64)
    most: int = Field(alias="max", ge=1, le=64)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.least > self.most:
            raise InputError(f"min is {self.least} and max is {self.most}; min may not be the greater")
        return self


class Replicas(Spec):
    """A role with no bounds keeps the workers that the file gives it."""

    both: Bounds | None = None
    prefill: Bounds | None = None
    decode: Bounds | None = None

    def by_role(self) -> dict[WorkingRole, Bounds]:
        stated: dict[WorkingRole, Bounds | None] = {"both": self.both, "prefill": self.prefill, "decode": self.decode}
        return {role: bounds for role, bounds in stated.items() if bounds}

    def check(self, roles: Iterable[str]) -> None:
        """`roles` are those of the embedded workers."""
        counts = Counter(roles)
        if counts["spare"] and not self.by_role():
            raise InputError("a spare worker would never run; state bounds, such as `replicas: {both: {max: 2}}`")
        for role, bounds in self.by_role().items():
            if not bounds.least <= counts[role] <= bounds.most:
                stated = f"replicas allows {bounds.least} to {bounds.most} embedded workers with role {role}"
                raise InputError(f"{stated}, and workers lists {counts[role]}; start within the bounds")
