"""Commands about plans and the planner."""

import re
from typing import Annotated

import typer

from intent.errors import InputError, quoted
from planner.model.plan import Plan
from setpoint.terminal.options import Json, Limit, Since, State, Until, Url, connect
from setpoint.terminal.output import print_result, say, table
from tui.text.wording import PLAN_COLUMNS, plan_row, plan_sections, plan_title, sheet

PlanName = Annotated[str, typer.Argument(metavar="PLAN", help="A plan's number, as `history` lists it, or latest.")]


def history(
    limit: Limit = 100,
    since: Since = None,
    until: Until = None,
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """List the plans, oldest first.

    Examples:
      setpoint history --limit 10
      setpoint history --since 12h
    """
    with connect(url, state) as client:
        plans = client.plans(limit, since=since, until=until)
    nothing = "No plans in that time." if since or until else "No plans yet."
    print_result(as_json, {"plans": plans}, table(PLAN_COLUMNS, map(plan_row, plans)) if plans else nothing)


def explain(plan: PlanName = "latest", url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Show why a plan was made, and what came of it.

    Examples:
      setpoint explain
      setpoint explain 7
    """
    with connect(url, state) as client:
        _show(client.plan(plan_number(plan)), as_json)


def approve(plan: PlanName, url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Apply a plan that waits for approval.

    Examples:
      setpoint approve 7
    """
    with connect(url, state) as client:
        plan_id = plan_number(plan)
        _show(client.approve(client.plan().id if plan_id is None else plan_id), as_json)


def reject(plan: PlanName, url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Turn down a plan that waits for approval.

    Examples:
      setpoint reject 7
    """
    with connect(url, state) as client:
        plan_id = plan_number(plan)
        _show(client.reject(client.plan().id if plan_id is None else plan_id), as_json)


def rollback(plan: PlanName = "latest", url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Undo a plan.

    The planner then holds still until `resume` or a changed intent.

    Examples:
      setpoint rollback
      setpoint rollback 7
    """
    with connect(url, state) as client:
        _show(client.rollback(plan_number(plan)), as_json)
    say("The planner holds still until `setpoint resume` or a changed intent.", stderr=True)


def freeze(url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Hold the planner still.

    What intents state outright still takes effect.

    Examples:
      setpoint freeze
    """
    with connect(url, state) as client:
        _show_mode(client.freeze(), as_json)


def resume(url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Let the planner act again, after `freeze` or `rollback`.

    Examples:
      setpoint resume
    """
    with connect(url, state) as client:
        _show_mode(client.resume(), as_json)


def plan_number(written: str) -> int | None:
    if written.lower() == "latest":
        return None
    if not re.fullmatch(r"#?[0-9]{1,18}", written):
        raise InputError(f"{quoted(written)} is not a plan; give its number from `setpoint history`")
    return int(written.lstrip("#"))


def _show(plan: Plan, as_json: bool) -> None:
    print_result(as_json, plan, plan_title(plan), "", sheet(plan_sections(plan)))


def _show_mode(mode: str, as_json: bool) -> None:
    print_result(as_json, {"mode": mode}, f"The planner's mode is {mode}.")
