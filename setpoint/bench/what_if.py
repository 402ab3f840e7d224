"""How near `what-if` comes to what then happens, on a simulated cluster whose twin is somewhat wrong."""

import random
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Annotated, NamedTuple

import typer
from msgspec.structs import replace as with_fields

from engine.reports import Role
from planner.api.questions import WhatIfQuestion
from planner.assurance.assurance import Assurance
from planner.model.desired import Desired
from planner.model.site import Site
from planner.record.record import Record
from planner.tools import what_if
from setpoint.bench.diagnose.incidents import CLASS, Setting, healthy
from setpoint.bench.support.parts import PartResult, run_parts
from setpoint.lab.simulation.cluster import START, SimulatedCluster
from setpoint.lab.simulation.synthetic import between, play, site_of
from setpoint.terminal.options import Json
from setpoint.traffic.geometry import percentile

OBSERVED_S, OUTCOME_S = 120, 120
PROFILE_ERROR = 1.35  # each step of the twin's profile is off by up to this factor
MOST_ERROR, MOST_WIDTH, LEAST_HELD = 0.25, 2.0, 10 / 12


class Prediction(NamedTuple):
    change: str
    predicted: float
    low: float
    high: float
    outcome: float


def main(
    changes: Annotated[int, typer.Option(min=1, max=1000, help="How many.")] = 24,
    seed: Annotated[int, typer.Option(min=0, help="Of the first change. Development used those below 1000.")] = 0,
    as_json: Json = False,
) -> None:
    """Each change is of the load or of the number of workers. Exits with 1 if a goal is missed."""
    run_parts({"simulated": partial(_simulated, range(seed, seed + changes))}, as_json)


def _simulated(seeds: range) -> PartResult:
    results = [prediction(seed) for seed in seeds]
    error = median(abs(each.predicted / each.outcome - 1) for each in results)
    width = median(each.high / each.low for each in results)
    held = sum(each.low <= each.outcome <= each.high for each in results)
    figures = {"changes": len(results), "median_error": error, "median_high_over_low": width, "held": held}
    goal = f"a median error of {MOST_ERROR:.0%}, and a range of {MOST_WIDTH:.0f} to 1 that holds {LEAST_HELD:.0%}"
    return PartResult(goal, error <= MOST_ERROR and width <= MOST_WIDTH and held >= LEAST_HELD * len(results), figures)


def prediction(seed: int) -> Prediction:
    """Of the TTFT percentile that the class's intent states."""
    rng = random.Random(f"what if {seed}")
    before = healthy(rng, ())
    roles: list[Role] = [info.role for info in before.site.workers.values()]
    if "decode" in roles or rng.random() < 0.6:
        factor = round(between(rng, 0.5, 2.5), 2)
        change, question = f"load {factor}", WhatIfQuestion(load={CLASS: factor})
        after = replace(before, own=replace(before.own, rate=factor * before.own.rate))
    else:
        count = rng.choice([each for each in (len(roles) - 1, len(roles) + 1, len(roles) + 2) if each])
        change, question = f"workers {len(roles)} to {count}", WhatIfQuestion(workers=count)
        blocks = before.site.workers["w0"].device_blocks
        after = replace(before, site=site_of(before.profile, roles[:1] * count, blocks))
    present = _observed(before, _as_believed(before, rng), seed)
    intents = what_if.answer(question, present, present.desired).intents
    found = next(each for each in intents if each.name == CLASS).objectives[0]
    return Prediction(change, found.predicted or 0, found.low or 0, found.high or 0, _outcome(after, seed))


def _as_believed(setting: Setting, rng: random.Random) -> Site:
    errors = (between(rng, 1 / PROFILE_ERROR, PROFILE_ERROR) for _ in setting.profile.steps)
    steps = [step._replace(seconds=step.seconds * next(errors)) for step in setting.profile.steps]
    profiles = [with_fields(setting.profile, steps=steps)]
    workers = {name: with_fields(info, profiles=profiles) for name, info in setting.site.workers.items()}
    return replace(setting.site, workers=workers)


def _started(setting: Setting, site: Site) -> tuple[SimulatedCluster, Desired]:
    cluster, desired = SimulatedCluster(setting.site), Desired(site, {}).with_intents(setting.intents, (), START)
    cluster.reconcile(desired.configuration)
    cluster.slowdown = lambda knobs: setting.slowdowns[0]
    return cluster, desired


def _observed(setting: Setting, believed: Site, seed: int) -> what_if.Present:
    cluster, desired = _started(setting, believed)
    assurance = Assurance(cluster.monotonic(), Record(cluster))

    def observe() -> None:
        assurance.observe(cluster.monotonic(), cluster.reports(), desired)

    play(cluster, [setting.own, *setting.others], f"{seed} before", OBSERVED_S, observe)
    return what_if.Present.of(assurance, desired)


def _outcome(setting: Setting, seed: int) -> float:
    cluster, _ = _started(setting, setting.site)
    play(cluster, [setting.own, *setting.others], f"{seed} after", OUTCOME_S, lambda: None)
    seen = [each for each in (*cluster.ended, *cluster.open.values()) if each.sender == CLASS]
    waits_s = [min(each.ttft_s, cluster.monotonic() - each.arrived_at) for each in seen]
    return percentile(waits_s, setting.intents[0].objectives[0].percent or 50)
