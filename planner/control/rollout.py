"""What is in force, and the life of a plan: pending, on probation, then kept, rolled back or rejected."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Protocol

from enforcers.config import Configuration
from enforcers.enforcer import EnforceError
from planner.assurance.judge import state_of
from planner.control.approval import Approvals
from planner.control.probation import Probation, Verdict
from planner.metrics.readings import Reading
from planner.model.clock import Clock
from planner.model.desired import Desired
from planner.model.plan import Outcome, Plan, Trigger
from planner.model.site import Site
from planner.model.store import Records
from planner.model.tuning import changes_between, changes_roles
from planner.propose.situation import Goal
from planner.reports import preview

LEASE_MARGIN_S = 30.0


class Targets(Protocol):
    def attempt(self, current: Configuration, desired: Configuration, expires_s: float) -> None: ...
    def reconcile(
        self, desired: Configuration, expires_s: float | None = None, silent: Collection[str] = ()
    ) -> dict[str, str]: ...


class Rollout:
    """At most one plan is in flight. `on_change` is called whenever another configuration has come into force."""

    def __init__(
        self,
        site: Site,
        records: Records,
        targets: Targets,
        clock: Clock,
        approvals: Approvals,
        on_change: Callable[[float], None],
    ) -> None:
        self._records, self._targets, self._clock, self._on_change = records, targets, clock, on_change
        self._approvals = approvals
        self.state = records.state()
        stored = {each.intent.name: each for each in records.intents()}
        self.desired = Desired(site, stored, tuning=self.state.tuning).at(clock.now())  # confirmed, never on trial
        self.probation: Probation | None = None
        self.pending: Plan | None = None
        self.silent: Collection[str] = ()
        self.unneeded: Collection[str] = ()  # spares that do not run, or not yet
        self.faults: dict[str, str] = {}
        for plan in records.plans(1):
            if plan.outcome == "probation":
                self.record(plan, "rolled_back", "the control plane restarted during its probation")
            self.pending = plan if plan.outcome == "pending" else None
        approvals.ask(self.pending) if self.pending else approvals.withdraw()

    def enforce(self) -> None:
        desired, expires_s = self.desired, None
        if probation := self.probation:
            left_s = max(probation.started_at + probation.deadline_s - self._clock.monotonic(), 0)
            desired, expires_s = probation.trial, left_s + LEASE_MARGIN_S
        silent = [target for target in self.silent if target not in self.unneeded]
        self.faults = self._targets.reconcile(desired.configuration.without(self.unneeded), expires_s, silent)

    def resurvey(self, site: Site) -> None:
        """A worker has another role or address, or has come or gone."""
        self.desired = self.desired.on(site)
        self.state.tuning = self.desired.tuning
        if self.probation:
            self.probation = replace(self.probation, trial=self.probation.trial.on(site))

    def postpone(self) -> None:
        """A probation counts from when the workers that its plan starts are there, and have caught up."""
        if self.probation:
            self.probation = replace(self.probation, started_at=self._clock.monotonic())

    def restate(self, desired: Desired, trigger: Trigger, why: str) -> None:
        """What is stated needs no probation. A plan that was made for the old state is withdrawn."""
        changes = changes_between(self.desired.configuration, desired.configuration)
        self.desired, self.state.tuning = desired, desired.tuning
        self.withdraw("the intents changed")
        if not changes:
            self._records.save(self.state)
            return
        self._on_change(self._clock.monotonic())
        plan = Plan(created_at=self._clock.now(), trigger=trigger, proposed_by="stated", changes=changes, rationale=why)
        plan.commands = preview.link_commands(desired, changes)
        self.record(plan, "confirmed", "stated outright, so it needs no probation")

    def withdraw(self, why: str) -> None:
        probation, pending, self.probation, self.pending = self.probation, self.pending, None, None
        self.enforce()
        if probation:
            self._on_change(self._clock.monotonic())
            self.record(probation.plan, "rolled_back", why)
        if pending:
            self._approvals.withdraw()
            self.record(pending, "rejected", why)

    def hold(self, plan: Plan) -> None:
        """Until an operator approves it."""
        self.record(plan, "pending", "")
        self._approvals.ask(plan)
        self.pending = plan

    def begin(self, plan: Plan, before: Mapping[Goal, Reading]) -> bool:
        """Put the plan on probation, on every target or on none."""
        self.pending = None
        try:
            probation = Probation(plan, self.desired.tuned(plan.changes), self._clock.monotonic(), before)
            plan.applied_at = self._clock.now()
            missed = {goal: own.value for goal, own in before.items() if state_of(goal.objective, own) == "violated"}
            plan.missed = {goal.label: None if value == math.inf else value for goal, value in missed.items()}
            self.record(plan, "probation", "")
            expires_s = probation.deadline_s + LEASE_MARGIN_S
            away = {*self.desired.site.lost, *self.unneeded}
            current, trial = (each.configuration.without(away) for each in (self.desired, probation.trial))
            self._targets.attempt(current, trial, expires_s)
        except (EnforceError, ValueError) as error:
            self.record(plan, "rejected", str(error))
            return False
        self.probation = replace(probation, started_at=self._clock.monotonic())
        self._on_change(self.probation.judged_from)
        return True

    def conclude(self, probation: Probation, verdict: Verdict) -> None:
        if verdict.outcome == "rolled_back":
            self.withdraw(verdict.reason)
            return
        if changes_roles(probation.plan.changes):
            self._on_change(probation.judged_from)  # it was postponed
        self.desired, self.state.tuning, self.probation = probation.trial, probation.trial.tuning, None
        self.record(probation.plan, verdict.outcome, verdict.reason)
        self.enforce()

    def take_back(self, plan: Plan, undone: Desired, why: str) -> None:
        """A plan that was kept unverified has failed."""
        self.desired, self.state.tuning = undone, undone.tuning
        self.record(plan, "rolled_back", why)
        self.enforce()
        self._on_change(self._clock.monotonic())

    def record(self, plan: Plan, outcome: Outcome, verdict: str) -> None:
        plan.outcome, plan.verdict = outcome, verdict
        self._records.save(self.state, plan)
        self._records.record("plan", f"plan {plan.id} is {plan.fate}: {verdict or plan.rationale}")
