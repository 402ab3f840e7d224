"""Every contender on every scenario, on the twin, over many seeds."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from planner.model.plan import Plan
from planner.propose.graph import Advisor
from setpoint.bench.loop import contenders
from setpoint.bench.loop.hindsight import Choice, Space, best_single
from setpoint.bench.loop.judging import Record, judge
from setpoint.bench.loop.ledger import Ledger
from setpoint.bench.loop.scenarios import STEADY, STEADY_S, Scenario, Scenarios
from setpoint.bench.loop.world import START
from setpoint.terminal.output import say

SEARCHED_SEEDS = 2  # hindsight sees the first ones, which are also scored
WIDELY_SEARCHED_S = 180
PLANNERS = ("planner", "search", "random")
CONTENDERS = (*PLANNERS, "best fixed", "best single", "threshold", "default")


def space(scenarios: Scenarios, name: str, seconds: float) -> Space:
    return Space([scenarios.make(name, seed, seconds) for seed in range(SEARCHED_SEEDS)])


def best(scenarios: Scenarios, name: str, own: Space, seconds: float, ledger: Ledger) -> Choice:
    """The wide search is on shorter runs, and the fine one on `own`."""
    short_s = min(seconds, WIDELY_SEARCHED_S)
    rough = ledger.once(f"best {name} {short_s}", lambda: space(scenarios, name, short_s).best())
    return ledger.once(f"best {name} {seconds}", own.refined, rough)


def steady(scenarios: Scenarios, seeds: int, advisor: Advisor, ledger: Ledger) -> list[dict[str, Any]]:
    def run(seed: int) -> dict[str, Any]:
        scenario = scenarios.make(STEADY, seed, STEADY_S)
        return _figures(scenario, *contenders.planned(scenario, seed, advisor))

    return [ledger.once(f"twin {STEADY} {seed}", run, seed) for seed in range(seeds)]


def compare(
    scenarios: Scenarios, names: Sequence[str], seeds: int, seconds: float, advisor: Advisor, ledger: Ledger
) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """By scenario and contender, each seed's figures."""
    spaces = {name: space(scenarios, name, seconds) for name in names}
    bests: dict[str, Choice] = {}
    for name in names:
        say(f"searching {name} in hindsight", stderr=True)
        bests[name] = best(scenarios, name, spaces[name], seconds, ledger)

    def merit(choice: Choice) -> float:
        return fmean(spaces[name].goodput(choice) / spaces[name].goodput(bests[name]) for name in names)

    single = ledger.once(f"single {names} {seconds}", lambda: best_single(list(bests.values()), merit))

    def run(scenario: Scenario, seed: int, contender: str) -> dict[str, Any]:
        if contender in PLANNERS:
            advisors = {"planner": advisor, "search": None, "random": contenders.RandomAdvisor(seed)}
            return _figures(scenario, *contenders.planned(scenario, seed, advisors[contender]))
        if contender == "threshold":
            return _figures(scenario, contenders.threshold(scenario, seed), [])
        choice = {"best fixed": bests[scenario.name], "best single": single, "default": {}}[contender]
        return _figures(scenario, contenders.fixed(scenario, seed, spaces[scenario.name].tuning(choice)), [])

    results: dict[str, dict[str, list[dict[str, Any]]]] = {name: {each: [] for each in CONTENDERS} for name in names}
    for seed in range(seeds):
        say(f"seed {seed + 1} of {seeds}", stderr=True)
        for name in names:
            scenario = scenarios.make(name, seed, seconds)
            for contender, runs in results[name].items():
                runs.append(ledger.once(f"twin {name} {seconds} {seed} {contender}", run, scenario, seed, contender))
    return results


def _figures(scenario: Scenario, records: list[Record], plans: list[Plan]) -> dict[str, Any]:
    mends = [plan for plan in plans if plan.diagnosis]
    return judge(scenario, records)._asdict() | {
        "plans": len(plans),
        "plans_at_s": [(plan.created_at - START).total_seconds() for plan in plans],
        "rolled_back": sum(plan.outcome == "rolled_back" for plan in plans),
        "mends": len(mends),
        "advised": sum(plan.proposed_by == "llm" for plan in mends),
        "twin_runs": sum(plan.twin_runs for plan in mends),
    }
