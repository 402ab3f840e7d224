"""What the operator does to plans, to the planner and to stored intents. Every change asks first."""

from collections.abc import Callable
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from intent.status import IntentStatus
from planner.api.results import Applied, Manifest
from planner.model.plan import Plan
from tui.dialogs import PageDialog
from tui.editor import Editor
from tui.pages.intent import intent_page
from tui.pages.plan import plan_page
from tui.pages.review import applied_message
from tui.pages.why import why_page
from tui.session import ConsoleSession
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


def why_unavailable(plan: Plan, action: str) -> str | None:
    """Why the plan cannot be approved, rejected or rolled back."""
    if action != "rollback":
        return None if plan.outcome == "pending" else f"Plan {plan.id} is {plan.fate}, not pending."
    if plan.proposed_by == "stated":
        return f"Plan {plan.id} applies settings that you stated, such as caps. Change those, or choose another plan."
    if plan.outcome == "pending":
        return f"Plan {plan.id} has not been applied: x rejects it."
    return None if plan.stands else f"Plan {plan.id} is {plan.fate} already."


def approve(session: ConsoleSession, plan: Plan) -> None:
    _decide(session, plan, "Approve", session.api.approve)


def reject(session: ConsoleSession, plan: Plan) -> None:
    _decide(session, plan, "Reject", session.api.reject)


def roll_back(session: ConsoleSession, plan: Plan) -> None:
    _decide(session, plan, "Roll back", session.api.rollback, " The planner makes no new plan until you press u.")


def freeze(session: ConsoleSession) -> None:
    body = Text("It will begin no new plan until you resume it. Caps and priorities in intents still take effect.")
    session.confirm("Freeze the planner?", body, session.api.freeze, partial(_notify_mode, session))


def resume(session: ConsoleSession) -> None:
    body = Text("It will plan again whenever an intent is violated.")
    session.confirm("Resume the planner?", body, session.api.resume, partial(_notify_mode, session))


def show_yaml(session: ConsoleSession, intent: IntentStatus) -> None:
    _show(session, "YAML", lambda: plain(session.api.manifest(intent.name).yaml.strip()))


def show_why(session: ConsoleSession, intent: IntentStatus) -> None:
    _show(session, "Why", lambda: why_page(session.api.why(intent.traffic_class)))


def edit(session: ConsoleSession, intent: IntentStatus) -> None:
    def save(edited: Manifest, dry_run: bool) -> Applied:
        return session.api.replace(intent.name, edited.yaml, if_match=edited.etag, dry_run=dry_run)

    session.app.push_screen(Editor(session, f"Edit {intent.name}", partial(session.api.manifest, intent.name), save))


def new(session: ConsoleSession) -> None:
    def save(edited: Manifest, dry_run: bool) -> Applied:
        return session.api.apply(edited.yaml, dry_run=dry_run)

    session.app.push_screen(Editor(session, "New intents", lambda: Manifest(yaml=TEMPLATE, etag=""), save))


def delete(session: ConsoleSession, intent: IntentStatus) -> None:
    page, request = intent_page(intent, [], []), partial(session.api.delete, intent.name)
    session.confirm("Delete this intent?", page, request, lambda applied: session.notify(applied_message(applied)))


def _show(session: ConsoleSession, heading: str, load: Callable[[], RenderableType]) -> None:
    page = PageDialog(heading, Text("Loading…", "dim"))
    session.app.push_screen(page)
    session.call(load, page.box.show, lambda error: page.box.show(plain(f"✗ {error}", "bold red")))


def _decide(session: ConsoleSession, plan: Plan, verb: str, request: Callable[[int], Plan], remark: str = "") -> None:
    def done(decided: Plan) -> None:
        session.notify(f"Plan {decided.id} is {decided.fate}.{remark}")

    session.confirm(f"{verb} plan {plan.id}?", plan_page(plan, session.status), partial(request, plan.id), done)


def _notify_mode(session: ConsoleSession, mode: str) -> None:
    session.notify(f"The planner's mode is {mode}.")
