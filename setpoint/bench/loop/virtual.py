"""Every strategy on every scenario, in simulation, over many seeds."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from planner.model.plan import Plan
from planner.propose.llm.advisor import Advisor
from setpoint.bench.loop import strategies
from setpoint.bench.loop.judging import RequestRecord, judge
from setpoint.bench.loop.oracle import Choice, SearchSpace, best_single
from setpoint.bench.loop.results import ResultCache
from setpoint.bench.loop.scenarios import STEADY, STEADY_S, Scenario, Scenarios
from setpoint.lab.simulation.cluster import START
from setpoint.terminal.output import say

SEARCHED_SEEDS = 2  # the oracle sees the first ones, which are also scored
WIDELY_SEARCHED_S = 180
PLANNERS = ("planner", "search", "random")
STRATEGIES = (*PLANNERS, "best fixed", "best single", "threshold", "default")


def space(scenarios: Scenarios, name: str, seconds: float) -> SearchSpace:
    return SearchSpace([scenarios.make(name, seed, seconds) for seed in range(SEARCHED_SEEDS)])


def best(scenarios: Scenarios, name: str, own: SearchSpace, seconds: float, cache: ResultCache) -> Choice:
    """The wide search is on shorter runs, and the fine one on `own`."""
    short_s = min(seconds, WIDELY_SEARCHED_S)
    rough = cache.once(f"best {name} {short_s}", lambda: space(scenarios, name, short_s).best())
    return cache.once(f"best {name} {seconds}", own.refined, rough)


def steady(scenarios: Scenarios, seeds: int, advisor: Advisor, cache: ResultCache) -> list[dict[str, Any]]:
    def run(seed: int) -> dict[str, Any]:
        scenario = scenarios.make(STEADY, seed, STEADY_S)
        return _figures(scenario, *strategies.planned(scenario, seed, advisor))

    return [cache.once(f"twin {STEADY} {seed}", run, seed) for seed in range(seeds)]


def compare(
    scenarios: Scenarios, names: Sequence[str], seeds: int, seconds: float, advisor: Advisor, cache: ResultCache
) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """By scenario and strategy, each seed's figures."""
    spaces = {name: space(scenarios, name, seconds) for name in names}
    bests: dict[str, Choice] = {}
    for name in names:
        say(f"searching for the best fixed configuration of {name}", stderr=True)
        bests[name] = best(scenarios, name, spaces[name], seconds, cache)

    def merit(choice: Choice) -> float:
        return fmean(spaces[name].goodput(choice) / spaces[name].goodput(bests[name]) for name in names)

    single = cache.once(f"single {names} {seconds}", lambda: best_single(list(bests.values()), merit))

    def run(scenario: Scenario, seed: int, strategy: str) -> dict[str, Any]:
        if strategy in PLANNERS:
            advisors = {"planner": advisor, "search": None, "random": strategies.RandomAdvisor(seed)}
            return _figures(scenario, *strategies.planned(scenario, seed, advisors[strategy]))
        if strategy == "threshold":
            return _figures(scenario, strategies.threshold(scenario, seed), [])
        choice = {"best fixed": bests[scenario.name], "best single": single, "default": {}}[strategy]
        return _figures(scenario, strategies.fixed(scenario, seed, spaces[scenario.name].tuning(choice)), [])

    results: dict[str, dict[str, list[dict[str, Any]]]] = {name: {each: [] for each in STRATEGIES} for name in names}
    for seed in range(seeds):
        say(f"seed {seed + 1} of {seeds}", stderr=True)
        for name in names:
            scenario = scenarios.make(name, seed, seconds)
            for strategy, runs in results[name].items():
                runs.append(cache.once(f"twin {name} {seconds} {seed} {strategy}", run, scenario, seed, strategy))
    return results


def _figures(scenario: Scenario, records: list[RequestRecord], plans: list[Plan]) -> dict[str, Any]:
    repairs = [plan for plan in plans if plan.diagnosis]
    return judge(scenario, records)._asdict() | {
        "plans": len(plans),
        "plans_at_s": [(plan.created_at - START).total_seconds() for plan in plans],
        "rolled_back": sum(plan.outcome == "rolled_back" for plan in plans),
        "mends": len(repairs),
        "advised": sum(plan.proposed_by == "llm" for plan in repairs),
        "twin_runs": sum(plan.twin_runs for plan in repairs),
    }
