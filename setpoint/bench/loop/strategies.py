"""What controls the simulated cluster: fixed configurations, or the planner with one advisor or another."""

import json
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enforcers.config import Configuration
from planner.control.controller import Controller
from planner.control.rounds import Rounds
from planner.model.desired import Desired
from planner.model.plan import Plan
from planner.propose.llm.advisor import Advisor
from planner.propose.llm.prompt import Message
from planner.propose.proposer import Proposal
from setpoint.bench.loop.judging import RequestRecord
from setpoint.bench.loop.playback import Playback
from setpoint.bench.loop.scenarios import Scenario
from setpoint.lab.simulation.cluster import START
from setpoint.storage.store import Store

_PATIENCE_S = 600.0
ANSWER_S = 4.0  # charged for each question to the model, which in life shares a busy engine


class RandomAdvisor:
    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)

    def ask(self, messages: Sequence[Message], schema: dict[str, Any], timeout_s: float) -> str:
        return json.dumps({"remedy": self._rng.choice(schema["properties"]["remedy"]["enum"])})


@dataclass(frozen=True)
class PatientAdvisor:
    """Its answers are charged in virtual time, so a busy machine must not make them late."""

    advisor: Advisor

    def ask(self, messages: Sequence[Message], schema: dict[str, Any], timeout_s: float) -> str:
        return self.advisor.ask(messages, schema, _PATIENCE_S)


@dataclass
class Timings:
    """Processor time."""

    rounds_s: list[float] = field(default_factory=list)
    ticks_s: list[float] = field(default_factory=list)


def stated(scenario: Scenario) -> Desired:
    return Desired(scenario.site, {}).with_intents(scenario.intents, (), START)


def fixed(scenario: Scenario, seed: int, phases: Sequence[Configuration]) -> list[RequestRecord]:
    """The first configuration until the scenario's change, and the last one from then on."""
    return Playback(scenario, phases[0], seed).play_phases(phases[-1])


def planned(
    scenario: Scenario, seed: int, advisor: Advisor | None, timings: Timings | None = None
) -> tuple[list[RequestRecord], list[Plan]]:
    """The product's own controller. A round of planning takes as much virtual time as it took of a core."""
    playback = Playback(scenario, stated(scenario).stated, seed)
    spent = timings or Timings()
    rounds: list[tuple[float, Future[Proposal], Proposal]] = []

    def spawn(work: Callable[[], Proposal]) -> Future[Proposal]:
        started_s, future = time.thread_time(), Future[Proposal]()
        proposal = work()
        asked = len(proposal.plan.rounds) if proposal.plan and not isinstance(advisor, RandomAdvisor) else 0
        spent.rounds_s.append(time.thread_time() - started_s)
        rounds.append((playback.monotonic() + spent.rounds_s[-1] + asked * ANSWER_S, future, proposal))
        return future

    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "setpoint.db"))
        controller = Controller(scenario.site, store, playback, Rounds(advisor, spawn, idle_ratio=0), playback)
        controller.amend(scenario.intents)

        def tick() -> None:
            reports, started_s = playback.reports(), time.thread_time()
            controller.tick(reports)
            spent.ticks_s.append(time.thread_time() - started_s)
            while rounds and rounds[0][0] <= playback.monotonic() + 0.5:
                _, future, proposal = rounds.pop(0)
                future.set_result(proposal)
            controller.collect()

        records = playback.play(tick)
        plans = [plan for plan in store.plans(1000) if plan.proposed_by != "stated"]
        store.close()
    return records, plans
