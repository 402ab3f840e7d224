"""What each part of the screen says, as functions of a snapshot."""

from collections.abc import Iterable

from rich.console import Group
from rich.text import Text
from textual.binding import Binding

from intent.status import IntentStatus, Status
from planner.plan import Plan
from tui.widgets import Rows
from tui.wording import (
    badge,
    change_lines,
    forecast_lines,
    intent_rows,
    plain,
    plan_row,
    plan_sections,
    plan_title,
    sheet,
    why,
)

LEGEND = (
    "In a plot, the line is the value over the intent's window, the faint dots are the last few seconds, "
    "the dashed line is the target, and each upright marked #N is a plan. "
    "With too little room for every plot, choose an objective in the table to see its own."
)


def headline(status: Status | None, stale_s: float | None, error: str) -> Text:
    """The top line. `stale_s` is the age of the data once it can no longer be trusted."""
    line = Text.assemble((" Setpoint ", "bold reverse"), " ")
    if status is None:
        return line + (Text("NO CONNECTION, trying again", "bold red") if error else Text("connecting…"))
    if stale_s is not None:
        return line + Text(f"STALE for {stale_s:.0f}s, trying again", "bold red")
    met = sum(intent.state == "met" for intent in status.intents)
    troubled = any(intent.state in ("violated", "infeasible") for intent in status.intents)
    line.append(f"{met}/{len(status.intents)} met", "bold red" if troubled else "green" if met else "")
    line.append(" │ ", "dim").append(plain(status.mode, "" if status.mode == "auto" else "bold yellow"))
    return line.append(" │ ", "dim").append(plain(f"planner: {status.planner}")) if status.planner else line


def notes(status: Status) -> Text:
    unclaimed = [f"Traffic with no intent, served as default: {', '.join(status.unclaimed)}"] * bool(status.unclaimed)
    return plain(" · ".join(unclaimed + status.notes))


def objective_rows(status: Status) -> Rows:
    return {f"{index}/{intent.name}": row for intent in status.intents for index, row in enumerate(intent_rows(intent))}


def plan_rows(plans: list[Plan]) -> Rows:
    """The newest first."""
    return {str(plan.id): plan_row(plan) for plan in reversed(plans)}


def plan_reason(plan: Plan | None) -> Text:
    if plan is None:
        return Text("None yet. Each change will be listed here, with its reason.", "dim")
    return Text.assemble((f"#{plan.id} why: ", "bold"), plain(why(plan)))


def plan_summary(plan: Plan) -> Text:
    """The most telling lines first, since a small terminal shows only those."""
    parts = {
        "effect": "; ".join(forecast_lines(plan.predicted, plan.measured)),
        "verdict": plan.verdict,
        "changes": "; ".join(change_lines(plan.changes)),
        "seen": plan.diagnosis,
    }
    return Text("\n").join(Text.assemble((f"{name}: ", "bold"), plain(words)) for name, words in parts.items() if words)


def plan_page(plan: Plan) -> Group:
    return Group(plan_title(plan), Text(), sheet(plan_sections(plan)))


def intent_page(intent: IntentStatus) -> Group:
    sections = {
        "Class": [f"{intent.traffic_class}, priority {intent.priority}"],
        "Match": [f"{key} {value}" for key, value in (intent.match or {}).items()],
        "When": [intent.when or ""],
        "Reason": [intent.reason],
        "Objectives": [
            f"{name} {target}: {state}, observed {observed}. {reason}"
            for _, state, name, observed, target, reason in (intent_rows(intent) if intent.objectives else [])
        ],
        "Conditions": [f"{each.type}: {each.status}. {each.message}" for each in intent.conditions],
    }
    return Group(Text.assemble(plain(intent.name, "bold"), "  ", badge(intent.state)), Text(), sheet(sections))


def help_page(bindings: Iterable[Binding]) -> Group:
    keys = {binding.key_display or binding.key: [binding.tooltip] for binding in bindings}
    moving = {"tab ↑ ↓": ["Move between the tables, and within one"], "enter": ["Open the chosen intent or plan"]}
    return Group(sheet(keys | moving), Text(), Text(LEGEND))
