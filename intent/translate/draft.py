"""A reading of a text before it becomes intents, and what a model contributes to one."""

from dataclasses import dataclass, field
from typing import NamedTuple

from intent.vocabulary import Op, Priority


@dataclass
class Opinion:
    """The tuned model's probabilities, by token. An empty one leaves everything to the rules."""

    meanings: dict[int, dict[str, float]] = field(default_factory=dict)
    roles: dict[int, dict[str, float]] = field(default_factory=dict)  # "<=", ">=", "unstated" or "context"
    tags: dict[int, dict[str, float]] = field(default_factory=dict)  # "class", a priority, "wish", "command", "other"

    def tag(self, at: int, name: str) -> float | None:
        return self.tags[at][name] if at in self.tags else None


def likeliest(probabilities: dict[str, float] | None) -> tuple[str, float]:
    return max(probabilities.items(), key=lambda item: item[1]) if probabilities else ("", 0.0)


class Subject(NamedTuple):
    """Whose traffic: a class, narrowed by the keys of a match."""

    name: str
    match: tuple[tuple[str, str], ...] = ()


@dataclass
class Claim:
    """One bound that the text asks for. `meaning` and `op` are as written: a success rate is not yet an error rate."""

    at: int
    meaning: str
    op: Op
    value: float
    stat: str | None = None
    subjects: tuple[Subject, ...] = ()


@dataclass
class Rank:
    """One priority that the text asks for."""

    at: int
    priority: Priority
    subjects: tuple[Subject, ...] = ()


Item = Claim | Rank


@dataclass
class Draft:
    claims: list[Claim]
    ranks: list[Rank]
    context: list[int]  # amounts that are not targets
    assumptions: list[str] = field(default_factory=list)

    @property
    def items(self) -> list[Item]:
        return [*self.claims, *self.ranks]
