"""One round of planning, as a LangGraph: the model chooses, the twin sets the numbers, the critic objects."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Protocol, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langsmith import tracing_context

from enforcers.config import Settings
from intent.llm.replies import EndpointError
from planner.propose import critic, findings, prompt, search
from planner.propose.remedies import REMEDIES
from planner.propose.scoring import Score, Scorer

MOST_ROUNDS = 3
FEWEST_CHOICES = 3  # with fewer, there is no judgement to ask a model for
DEADLINE_S = 15.0  # for all rounds; an objective is being missed meanwhile
_LONGEST_ANSWER = 2000


class Advisor(Protocol):
    def ask(self, messages: Sequence[prompt.Message], schema: dict[str, Any], timeout_s: float) -> str:
        """The model's raw answer. Raises EndpointError."""
        ...


class Draft(TypedDict, total=False):
    """The graph's state, in plain JSON."""

    symptoms: str
    causes: list[str]
    tuning: Settings  # with the remedies that were accepted so far
    remedies: list[str]
    rounds: list[dict[str, Any]]
    choice: str | None
    candidate: Settings
    refusal: str | None
    proposed_by: Literal["llm", "search"]
    why_search: str


@dataclass
class Context:
    score: Scorer
    advisor: Advisor | None
    clock: Callable[[], float] = time.monotonic
    deadline: float = field(init=False)

    def __post_init__(self) -> None:
        self.deadline = self.clock() + DEADLINE_S

    def offered(self, draft: Draft) -> list[str]:
        tried = {prompt.choice(each["answer"], each["offered"]) for each in draft["rounds"]}
        return [
            name
            for name in search.applicable(self.score.situation, self.score.hurt, draft["tuning"])
            if name not in tried
        ]


def _diagnose(_: Draft, runtime: Runtime[Context]) -> Draft:
    score, hurt = runtime.context.score, runtime.context.score.hurt
    return Draft(
        symptoms=findings.symptoms(score.situation, hurt, score.present),
        causes=findings.causes(score.situation, hurt, score.present),
        tuning=score.present.tuning,
        remedies=[],
        rounds=[],
    )


def _propose(draft: Draft, runtime: Runtime[Context]) -> Draft:
    context, offered = runtime.context, runtime.context.offered(draft)
    if context.advisor is None or len(offered) < FEWEST_CHOICES:
        few = "the model's choices were not enough" if draft["rounds"] else "there were too few remedies to choose from"
        return Draft(choice=None, why_search=few if context.advisor else "no model is configured")
    told = [
        f"{prompt.choice(each['answer'], each['offered'])}: {each['objection'] or 'not enough'}."
        for each in draft["rounds"]
    ]
    try:
        messages = prompt.messages(draft["symptoms"], draft["causes"], told, context.score.situation.history)
        answer = context.advisor.ask(messages, prompt.schema(offered), context.deadline - context.clock())
    except EndpointError as error:
        return Draft(choice=None, why_search=f"the model {error}")
    choice = prompt.choice(answer, offered)
    objection = None if choice else "the answer does not keep to the schema"
    asked = {"offered": offered, "answer": answer[:_LONGEST_ANSWER], "objection": objection}
    return Draft(choice=choice, rounds=[*draft["rounds"], asked], why_search=objection or "")


def _tune(draft: Draft, runtime: Runtime[Context]) -> Draft:
    score = runtime.context.score
    result = search.tune(score, REMEDIES[draft["choice"] or ""], score.hurt, score(draft["tuning"]))
    return Draft(candidate=result.tuning, refusal=None) if isinstance(result, Score) else Draft(refusal=result)


def _validate(draft: Draft, runtime: Runtime[Context]) -> Draft:
    score = runtime.context.score
    objection = draft["refusal"] or critic.objection(score(draft["tuning"]), score(draft["candidate"]))
    if objection:
        rounds = [*draft["rounds"][:-1], draft["rounds"][-1] | {"objection": objection}]
        return Draft(rounds=rounds, why_search="the critic refused the model's choices")
    accepted = search.loosened(score, score.hurt, score(draft["candidate"]), draft["remedies"])
    return Draft(
        tuning=accepted.tuning,
        remedies=[*draft["remedies"], draft["choice"] or ""],
        proposed_by="llm",
        why_search="the model's choices were not enough",
    )


def _search(draft: Draft, runtime: Runtime[Context]) -> Draft:
    score = runtime.context.score
    found, remedies = search.alone(score, score.hurt)
    if draft["remedies"] and not found.improves_on(score(draft["tuning"])):
        return Draft()
    return Draft(tuning=found.tuning, remedies=remedies, proposed_by="search")


def _after_validate(draft: Draft, runtime: Runtime[Context]) -> str:
    if draft["remedies"] and runtime.context.score(draft["tuning"]).settled:
        return END
    return "propose" if len(draft["rounds"]) < MOST_ROUNDS else "search"


@cache
def _graph() -> Any:
    graph: Any = StateGraph(Draft, context_schema=Context)
    for node in (_diagnose, _propose, _tune, _validate, _search):
        graph.add_node(node.__name__.lstrip("_"), node)
    graph.add_edge(START, "diagnose")
    graph.add_edge("diagnose", "propose")
    graph.add_conditional_edges("propose", lambda draft: "tune" if draft["choice"] else "search")
    graph.add_edge("tune", "validate")
    graph.add_conditional_edges("validate", _after_validate)
    graph.add_edge("search", END)
    return graph.compile()


def draft_plan(context: Context) -> Draft:
    with tracing_context(enabled=False):  # whatever the environment says, nothing leaves this machine
        draft: Draft = _graph().invoke({}, {"recursion_limit": 3 * MOST_ROUNDS + 5}, context=context)
    return draft
