"""Follows the demo through the REST API, as any client would, and tells what it sees."""

import time
from collections.abc import Callable
from typing import Any

from intent.status import Status
from planner.model.plan import Plan
from setpoint.client.rest import Client


class Narrator:
    def __init__(self, client: Client, tell: Callable[[str], None]) -> None:
        self._client, self._tell = client, tell
        self._started_at = time.monotonic()
        self.status = Status(intents=[])
        self.plans: list[Plan] = []
        self.timeline: list[dict[str, Any]] = []
        self.scene = "Starting"
        self.calm_since: float | None = None  # every intent holds, and the planner with nothing in hand

    def announce(self, scene: str) -> None:
        self.scene = scene
        self._note(scene)

    def look(self) -> None:
        status, plans = self._client.status(), self._client.plans()
        states, outcomes = self.states, {plan.id: plan.outcome for plan in self.plans}
        self.status, self.plans = status, plans
        for intent in status.intents:
            if intent.standing != states.get(intent.name, "unknown"):
                self._note(f"  {intent.name} is {intent.standing}: {intent.reason}")
        for plan in plans:
            if plan.outcome != outcomes.get(plan.id):
                self._note(_describe(plan, is_new=plan.id not in outcomes))
        observed = {
            " ".join(filter(None, (intent.name, each.metric, each.stat))): each.observed
            for intent in status.intents
            for each in intent.objectives
        }
        self.timeline.append({"at_s": self._elapsed_s(), "states": self.states, "observed": observed})
        calm = self.all_hold and status.planner == "watching"
        self.calm_since = (self.calm_since or time.monotonic()) if calm else None

    @property
    def states(self) -> dict[str, str]:
        return {intent.name: intent.standing for intent in self.status.intents}

    @property
    def all_hold(self) -> bool:
        return bool(self.status.intents) and all(intent.holds_now for intent in self.status.intents)

    @property
    def chosen(self) -> list[Plan]:
        """The planner's own confirmed plans."""
        return [plan for plan in self.plans if plan.proposed_by != "stated" and plan.outcome == "confirmed"]

    @property
    def share_met(self) -> float:
        """The share of the seconds with an intent in which no intent was being missed."""
        judged = [set(entry["states"].values()) for entry in self.timeline if entry.get("states")]
        return sum(states <= {"met", "recovering", "unknown"} for states in judged) / max(len(judged), 1)

    def _note(self, event: str) -> None:
        self.timeline.append({"at_s": self._elapsed_s(), "event": event.strip()})
        self._tell(f"{self._elapsed_s():4.0f}s  {event}")

    def _elapsed_s(self) -> float:
        return round(time.monotonic() - self._started_at, 1)


def _describe(plan: Plan, is_new: bool) -> str:
    if not is_new:
        return f"  plan {plan.id} is {plan.fate}: {plan.verdict}"
    told = f"  plan {plan.id} ({plan.trigger}, {plan.proposed_by}, {plan.fate}): {plan.rationale}"
    changes = [f"\n           {each.target} {each.knob}: {each.before} -> {each.after}" for each in plan.changes]
    return told if plan.proposed_by == "stated" else told + "".join(changes)
