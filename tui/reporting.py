"""A report in words and signs, for the console and the command line alike."""

import math
from itertools import pairwise

from rich.text import Text

from intent.report import CAUSES, ClassReport, ObjectiveReport, Outage, PlanNote, Report
from tui.wording import amount, badge, measure, plain, target

COLUMNS = ("class", "requests", "failed", "objective", "state", "observed", "attained", "budget burnt", "over time")
_BARS = "▁▂▃▄▅▆▇█"
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def duration(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 60:
        return f"{seconds:.3g}s"
    left, parts = round(seconds), list[str]()
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def rows(report: Report) -> list[tuple[Text | str, ...]]:
    """A class's row plots its requests, and an objective's its misses."""
    found: list[tuple[Text | str, ...]] = []
    for own in report.classes:
        found.append((plain(own.traffic_class, "bold"), f"{own.requests:,}", failed(own), *[""] * 5, traffic(own)))
        found += [("", "", "", *objective_cells(each), misses(each)) for each in own.objectives]
    return found


def failed(own: ClassReport) -> str:
    return f"{own.failed:,}" + (f" (+{own.estimated:,} estimated)" if own.estimated else "")


def objective_cells(objective: ObjectiveReport) -> tuple[Text | str, ...]:
    left = objective.error_budget
    return (
        f"{measure(objective)} {target(objective)}",
        badge(objective.state),
        amount(objective.metric, objective.observed),
        "-" if objective.attainment is None else f"{math.floor(round(objective.attainment * 1e5, 6)) / 1000:g}%",
        "-" if left is None else Text(f"{1 - left:,.0%}", "bold red" if left < 0 else ""),
    )


def traffic(own: ClassReport) -> Text:
    most = max(own.requests_by_step)
    return Text("".join(_bar(count / most) if count else " " for count in own.requests_by_step), "cyan")


def misses(objective: ObjectiveReport) -> Text:
    worst = max((1 - share for share in objective.attainments if share is not None), default=0)
    plot = Text()
    for share in objective.attainments:
        if share is None or share == 1:
            plot.append(" " if share is None else "·", "green")
        else:
            plot.append(_bar((1 - share) / worst), "red")
    return plot


def legend(report: Report) -> str:
    """The first and the last step may be shorter than the others."""
    step_s = max((end - start).total_seconds() for start, end in pairwise([*report.steps, report.until]))
    return f"Each sign is {duration(step_s)}. Bars show a class's requests, or an objective's misses; · is no miss."


def outage_words(outage: Outage) -> str:
    said = f"{CAUSES[outage.cause]}, {duration(outage.seconds)}"
    if outage.cause == "paused":
        return f"{said}; the requests that waited count with their waits"
    if not outage.charged:
        return f"{said}; not charged"
    cut, estimated = sum(outage.cut.values()), sum(outage.estimated.values())
    return f"{said}; charged with {cut:,} open requests and an estimated {estimated:,} more"


def plan_words(plan: PlanNote) -> str:
    return f"#{plan.id} ({plan.trigger}, {plan.outcome.replace('_', ' ')}) {plan.rationale}"


def _bar(share: float) -> str:
    return _BARS[max(math.ceil(share * len(_BARS)), 1) - 1]
