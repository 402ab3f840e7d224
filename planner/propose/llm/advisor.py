"""Asks the model to choose one remedy."""

from collections.abc import Sequence
from typing import Any, Protocol

from planner.model.finding import Finding
from planner.model.plan import Round
from planner.propose import wording
from planner.propose.llm import prompt
from planner.propose.scoring import Scorer

_LONGEST_ANSWER = 2000  # characters that a plan keeps


class Advisor(Protocol):
    def ask(self, messages: Sequence[prompt.Message], schema: dict[str, Any], timeout_s: float) -> str:
        """The model's raw answer. Raises EndpointError."""
        ...


def ask(
    advisor: Advisor,
    score: Scorer,
    findings: Sequence[Finding],
    offered: list[str],
    earlier: Sequence[Round],
    timeout_s: float,
) -> Round:
    """Raises EndpointError."""
    objections = [f"{chosen(asked)}: {asked.objection or 'not enough'}." for asked in earlier]
    messages = prompt.messages(wording.symptoms(score), findings, objections, score.situation.history)
    answer = advisor.ask(messages, prompt.schema(offered), timeout_s)
    asked = Round(offered=offered, answer=answer[:_LONGEST_ANSWER])
    if chosen(asked) is None:
        asked.objection = "the answer does not keep to the schema"
    return asked


def chosen(asked: Round) -> str | None:
    return prompt.choice(asked.answer, asked.offered)
