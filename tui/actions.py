"""What the operator does to plans, to the planner and to stored intents. Every change asks first."""

from functools import partial

from rich.text import Text

from intent.status import IntentStatus
from planner.model.plan import Plan
from planner.reports.results import Applied, Manifest
from tui.desk import Desk
from tui.dialogs import Page
from tui.editor import Editor
from tui.pages.intent import intent_page
from tui.pages.plan import plan_page
from tui.pages.review import applied_news
from tui.text.wording import plain

TEMPLATE = """\
apiVersion: setpoint/v1
kind: Intent
metadata:  # the name is also the class of its traffic
  name:\x20
spec:
  priority: normal
  objectives:
    - ttft p95 <= 1s
"""


def objection(plan: Plan, action: str) -> str | None:
    """Why the plan cannot be approved, rejected or rolled back."""
    if action != "rollback":
        return None if plan.outcome == "pending" else f"Plan {plan.id} is {plan.fate}, not pending."
    if plan.proposed_by == "stated":
        return f"Plan {plan.id} is what was stated outright. Choose another in the plans view, or change the intent."
    if plan.outcome == "pending":
        return f"Plan {plan.id} has not been applied: x rejects it."
    return None if plan.stands else f"Plan {plan.id} is {plan.fate} already."


def approve(desk: Desk, plan: Plan) -> None:
    page, ask = plan_page(plan, desk.status), partial(desk.api.approve, plan.id)
    desk.confirm(f"Approve plan {plan.id}?", page, ask, partial(_tell_fate, desk, ""))


def reject(desk: Desk, plan: Plan) -> None:
    page, ask = plan_page(plan, desk.status), partial(desk.api.reject, plan.id)
    desk.confirm(f"Reject plan {plan.id}?", page, ask, partial(_tell_fate, desk, ""))


def roll_back(desk: Desk, plan: Plan) -> None:
    page, ask = plan_page(plan, desk.status), partial(desk.api.rollback, plan.id)
    holds = " The planner holds still until you press u."
    desk.confirm(f"Roll back plan {plan.id}?", page, ask, partial(_tell_fate, desk, holds))


def freeze(desk: Desk) -> None:
    body = Text("It will begin no new plan until you resume it. What intents state outright still takes effect.")
    desk.confirm("Freeze the planner?", body, desk.api.freeze, partial(_tell_mode, desk))


def resume(desk: Desk) -> None:
    body = Text("It will plan again wherever an intent is missed.")
    desk.confirm("Resume the planner?", body, desk.api.resume, partial(_tell_mode, desk))


def show_yaml(desk: Desk, intent: IntentStatus) -> None:
    page = Page("YAML", Text("Loading…", "dim"))
    desk.app.push_screen(page)
    desk.call(
        partial(desk.api.manifest, intent.name),
        lambda manifest: page.box.show(plain(manifest.yaml.strip())),
        lambda error: page.box.show(plain(f"✗ {error}", "bold red")),
    )


def edit(desk: Desk, intent: IntentStatus) -> None:
    def save(edited: Manifest, dry_run: bool) -> Applied:
        return desk.api.replace(intent.name, edited.yaml, if_match=edited.etag, dry_run=dry_run)

    desk.app.push_screen(Editor(desk, f"Edit {intent.name}", partial(desk.api.manifest, intent.name), save))


def new(desk: Desk) -> None:
    def save(edited: Manifest, dry_run: bool) -> Applied:
        return desk.api.apply(edited.yaml, dry_run=dry_run)

    desk.app.push_screen(Editor(desk, "New intents", lambda: Manifest(yaml=TEMPLATE, etag=""), save))


def delete(desk: Desk, intent: IntentStatus) -> None:
    page, ask = intent_page(intent, [], []), partial(desk.api.delete, intent.name)
    desk.confirm("Delete this intent?", page, ask, lambda applied: desk.tell(applied_news(applied)))


def _tell_fate(desk: Desk, more: str, plan: Plan) -> None:
    desk.tell(f"Plan {plan.id} is {plan.fate}.{more}")


def _tell_mode(desk: Desk, mode: str) -> None:
    desk.tell(f"The planner's mode is {mode}.")
