"""The loop benchmark's results as tables, and as a plot in text."""

from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import Any

from rich.console import RenderableType

from setpoint.bench.loop.scenarios import SETTLING_S
from setpoint.bench.loop.virtual import PLANNERS, STRATEGIES
from setpoint.terminal.output import table

FEASIBLE = 0.9  # a scenario counts as feasible if its best fixed configuration meets this share of the windows
_BAR_WIDTH = 50

Runs = dict[str, dict[str, list[dict[str, Any]]]]


def summary(twin: Runs) -> dict[str, Any]:
    """Goodput ratios are taken for each scenario, and then averaged."""
    feasible = [name for name, own in twin.items() if _mean(own["best fixed"], "met") >= FEASIBLE]
    figures: dict[str, Any] = {}
    for strategy in STRATEGIES:
        every = [run for own in twin.values() for run in own[strategy]]
        reachable = [run for name in feasible for run in twin[name][strategy]] or every
        figures[strategy] = {
            "met": _mean(reachable, "met"),
            "met_all": _mean(reachable, "met_all"),
            "goodput": _mean(every, "goodput"),
            "of_best_fixed": fmean(_ratio(own, strategy) for own in twin.values()),
            "recovery_s": _mean(every, "recovery_s"),
        } | {key: sum(run[key] for run in every) for key in ("plans", "rolled_back", "mends", "advised")}
        figures[strategy]["twin_runs"] = sum(run["twin_runs"] for run in every) / max(figures[strategy]["mends"], 1)
    return {"feasible": feasible, "contenders": figures}


def of_twin(twin: Runs) -> Iterator[RenderableType]:
    figures = summary(twin)["contenders"]
    yield "On the twin. Goodput in tokens a second (its range over the seeds), and the share of windows met:"
    yield table(["strategy", *twin], [[each, *(_cell(own[each]) for own in twin.values())] for each in STRATEGIES])
    ratios = ", ".join(f"{name} {_ratio(own, 'planner'):.2f}" for name, own in twin.items())
    yield f"\nThe planner's goodput over the best fixed configuration's: {ratios}."
    yield "\nGoodput over that of the best fixed configurations; windows met, without and with the first ones:"
    for name, own in figures.items():
        bar = "█" * round(own["of_best_fixed"] * _BAR_WIDTH)
        yield f"{name:12} {bar:{_BAR_WIDTH + 5}} {own['of_best_fixed']:.2f}  {own['met']:.1%}  {own['met_all']:.1%}"
    yield ""
    yield table(
        ["remedies chosen by", "plans", "rolled back", "repairs", "as advised", "twin runs each", "recovery"],
        [
            [
                name,
                *(f"{own[key]:.3g}" for key in ("plans", "rolled_back", "mends", "advised", "twin_runs")),
                f"{own['recovery_s']:.1f} s",
            ]
            for name in PLANNERS
            if (own := figures[name])
        ],
    )


def of_live(live: dict[str, dict[str, dict[str, Any]]]) -> Iterator[RenderableType]:
    yield "Live:"
    yield table(
        ["scenario", "strategy", "goodput", "met", "with first", "p95 TTFT", "samples"],
        [
            [
                name,
                strategy,
                f"{run['goodput']:.0f}",
                f"{run['met']:.0%}",
                f"{run['met_all']:.0%}",
                f"{run['p95_ttft_s']:.2f} s",
                str(run["samples"]),
            ]
            for name, own in live.items()
            for strategy, run in own.items()
        ],
    )
    every = [own["best fixed"]["twin_errors"] for own in live.values()]
    for kind, figures in every[0].items():
        for figure in figures:
            errors = [error for each in every for error in each[kind][figure]]
            yield f"The twin's median error on {figure}, {kind}: {median(errors):.0%}, at most {max(errors):.0%}."
    cores = max(own["planner"]["control_plane_cores"] for own in live.values())
    yield f"The control plane took at most {cores:.1%} of a core, planning included."


def of_steady(runs: Sequence[dict[str, Any]]) -> Iterator[RenderableType]:
    for run in runs:
        times, late = (
            ", ".join(f"{at:.0f}" for at in run["plans_at_s"]),
            sum(at > SETTLING_S for at in run["plans_at_s"]),
        )
        cores = (
            f"; the control plane took {run['control_plane_cores']:.1%} of a core"
            if "control_plane_cores" in run
            else ""
        )
        yield f"Steady load: plans at {times} s, so {late} in the ten minutes after {SETTLING_S} s."
        yield f"  {run['met']:.0%} of the windows were met{cores}."


def _cell(runs: Sequence[dict[str, Any]]) -> str:
    goodputs = [run["goodput"] for run in runs]
    return f"{fmean(goodputs):.0f} ({min(goodputs):.0f}-{max(goodputs):.0f}) {_mean(runs, 'met'):.0%}"


def _ratio(own: dict[str, list[dict[str, Any]]], strategy: str) -> float:
    return _mean(own[strategy], "goodput") / max(_mean(own["best fixed"], "goodput"), 1e-9)


def _mean(runs: Sequence[dict[str, Any]], key: str) -> float:
    return fmean(run[key] for run in runs)
