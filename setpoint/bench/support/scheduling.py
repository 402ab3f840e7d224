"""The scheduler's part of a real engine's steps, behind a long queue of many tenants."""

import time
from collections.abc import Callable
from itertools import count
from typing import ParamSpec, TypeVar

from engine.checkpoint import fetch
from engine.core import Engine
from engine.knobs import ClassKnobs, WorkerKnobs
from engine.messages import Sampling, Submit
from engine.model.model import Model
from intent.cluster.schema import Cluster
from setpoint.bench.support.parts import PartResult

WAITING = TENANTS = 1000
PROMPT_TOKENS, OUTPUT_TOKENS = 32, 16
WARM_STEPS, STEPS = 70, 300
MOST_SHARE = 0.05
_CLASSES = {"chat": ClassKnobs(ttft_s=60, itl_s=0.05), "batch": ClassKnobs(priority=0)}
P = ParamSpec("P")
T = TypeVar("T")


def scheduling_share() -> PartResult:
    """The format is the fastest, and a target keeps the steps short, so that the scheduler's part is at its largest."""
    model = Model.load(fetch(Cluster().model), "cpu")
    model.set_cache(1024)
    engine = Engine(model, WorkerKnobs(weights="int8", classes=_CLASSES))
    scheduler, numbers = engine.scheduler, count()
    spent_s = {"scheduler": 0.0, "step": 0.0}

    def timed(name: str, work: Callable[P, T]) -> Callable[P, T]:
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            start = time.perf_counter()
            result = work(*args, **kwargs)
            spent_s[name] += time.perf_counter() - start
            return result

        return run

    for method in ("schedule", "record"):
        setattr(scheduler, method, timed("scheduler", getattr(scheduler, method)))
    for step in range(WARM_STEPS + STEPS):
        if step == WARM_STEPS:
            spent_s.update(scheduler=0.0, step=0.0)
        for _ in range(WAITING - sum(load.waiting for load in scheduler.load().values())):
            engine.add(_request(next(numbers)))
        timed("step", engine.step)()
    share = spent_s["scheduler"] / spent_s["step"]
    figures = {"step_s": spent_s["step"] / STEPS, "scheduling_s": spent_s["scheduler"] / STEPS, "share": share}
    goal = f"with {WAITING:,} requests waiting, scheduling takes under {MOST_SHARE:.0%} of a step"
    return PartResult(goal, share < MOST_SHARE, figures)


def _request(number: int) -> Submit:
    prompt, name = [1000 + number % 10_000] * PROMPT_TOKENS, list(_CLASSES)[number % len(_CLASSES)]
    return Submit(str(number), prompt, Sampling(OUTPUT_TOKENS), name, fairness_id=str(number % TENANTS))
