"""The unit that the planner pursues."""

from dataclasses import dataclass

from intent.objective import Objective
from intent.schema import Intent
from intent.vocabulary import RANK


@dataclass(frozen=True)
class Goal:
    """One objective of one active intent."""

    intent: Intent
    objective: Objective

    @property
    def label(self) -> str:
        """The name under which a plan's predicted and measured values are kept, such as `chat ttft p95`."""
        return " ".join(filter(None, (self.intent.traffic, self.objective.metric, self.objective.stat)))

    @property
    def rank(self) -> int:
        return RANK[self.intent.priority]

    def __str__(self) -> str:
        return f"{self.intent.traffic} {self.objective}"
