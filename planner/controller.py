"""The control loop: observe, judge, plan when there is cause, apply on probation, then confirm or roll back.

It is not thread-safe, and has no clock, socket or database of its own.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from typing import Protocol

from enforcers.config import GATEWAY, Configuration, Settings, link_target, worker_target
from enforcers.enforcer import EnforceError
from intent.schema import Intent
from intent.status import IntentStatus, Status
from planner import preview
from planner.assurance.assurance import Assurance
from planner.assurance.judge import state_of
from planner.assurance.metrics import Reports
from planner.assurance.readings import read
from planner.desired import Desired
from planner.loop.proposal import Proposal
from planner.loop.situation import Situation, observe_twin, recent_steps, slow_paths
from planner.memory import Records
from planner.plan import Outcome, Plan, Trigger
from planner.probation import Probation
from planner.rounds import Rounds
from planner.site import Site
from planner.triggers import Triggers
from planner.tuning import changes_between, objections

LEASE_MARGIN_S = 30.0
PENDING_FOR = timedelta(minutes=10)
FAILURE_KEPT_S = 600.0
PLANS_SEARCHED = 1000


class Refusal(Exception):
    """An operator asked for something that the present state does not allow."""


class Clock(Protocol):
    def monotonic(self) -> float: ...
    def now(self) -> datetime: ...


class Targets(Protocol):
    def attempt(self, current: Configuration, desired: Configuration, expires_s: float) -> None: ...
    def reconcile(
        self, desired: Configuration, expires_s: float | None = None, silent: Collection[str] = ()
    ) -> dict[str, str]: ...


class Controller:
    def __init__(self, site: Site, records: Records, targets: Targets, rounds: Rounds, clock: Clock) -> None:
        self._records, self._targets, self._rounds, self._clock = records, targets, rounds, clock
        self._state = records.state()
        stored = {each.intent.name: each for each in records.intents()}
        self.desired = Desired(site, stored, tuning=self._state.tuning).at(clock.now())  # confirmed, never on trial
        self.assurance = Assurance(clock.monotonic())
        self._triggers = Triggers(clock.monotonic())
        self._probation: Probation | None = None
        self._pending: Plan | None = None
        self._failures: list[tuple[float, Settings]] = []
        self._silent: set[str] = set()
        self._faults: dict[str, str] = {}
        self._judged: list[IntentStatus] = []
        for plan in records.plans(1):
            if plan.outcome == "probation":
                self._close(plan, "rolled_back", "the control plane restarted during its probation")
            self._pending = plan if plan.outcome == "pending" else None
        self._enforce()
        self._judge()

    def tick(self, reports: Reports) -> None:
        """Once a second."""
        self._observe(reports)
        if self.desired.active_at(self._clock.now()) != self.desired.active:
            self._restate(self.desired.at(self._clock.now()), "schedule", "A schedule began or ended.")
        self._enforce()
        if self._probation:
            self._verify(self._probation)
        elif self._pending:
            if self._clock.now() - self._pending.created_at > PENDING_FOR:
                self._withdraw("nobody approved it in time")
        elif self._rounds.running:
            self.collect()
        elif self.mode in ("auto", "advise"):
            self._plan_if_due()
        self._judge()
        self.assurance.plot(self._clock.now(), self.desired, self._judged)

    def collect(self) -> None:
        """Act on a round of planning, if it has ended."""
        if proposal := self._rounds.result():
            self._accept(proposal)

    @property
    def mode(self) -> str:
        stated = self.desired.site.cluster.planner.mode
        if self._state.frozen or (stated == "frozen" and self._state.frozen is None):
            return "frozen"
        return "holding" if self._state.holding else "advise" if stated == "advise" else "auto"

    def status(self) -> Status:
        """May be called from any thread."""
        probation, pending = self._probation, self._pending
        if probation or pending:
            doing = f"plan {probation.plan.id} is on probation" if probation else "a plan awaits approval"
        else:
            doing = "planning" if self._rounds.running else "watching"
        faults = [f"{target}: {why}" for target, why in self._faults.items()]
        return Status(
            intents=self._judged,
            unclaimed=self.assurance.metrics.unclaimed,
            mode=self.mode,
            planner=doing,
            notes=preview.notes(self.desired.site) + faults,
        )

    def amend(self, intents: Iterable[Intent], deleted: Collection[str]) -> Plan | None:
        """Store the intents and put what they state in force. Raises InputError, and then nothing has changed."""
        desired = self.desired.amended(intents, deleted, self._clock.now())
        changed = [each for name, each in desired.stored.items() if self.desired.stored.get(name) != each]
        if not changed and not deleted:
            return None
        self._records.save_intents(changed, deleted)
        self._state.holding = False
        told = [
            f"{verb} {', '.join(names)}."
            for verb, names in (("Applied", [each.intent.name for each in changed]), ("Deleted", deleted))
            if names
        ]
        plan = self._restate(desired, "intent", " ".join(told))
        self._judge()
        return plan

    def approve(self, plan: Plan) -> Plan:
        if self._pending is None or self._pending.id != plan.id:
            raise Refusal(f"plan {plan.id} is {plan.outcome.replace('_', ' ')}; only a pending plan can be approved")
        plan, self._pending = self._pending, None
        self._try(plan)
        if plan.outcome == "rejected":
            raise Refusal(f"plan {plan.id} was not applied: {plan.verdict}")
        return plan

    def roll_back(self, plan: Plan | None) -> Plan:
        """By default the planner's latest. The planner then holds still."""
        own = (each for each in reversed(self._records.plans(PLANS_SEARCHED)) if each.proposed_by != "stated")
        plan = plan or next((each for each in own if each.outcome in ("pending", "probation", "confirmed")), None)
        if plan is None:
            raise Refusal("the planner has made no plan that could be rolled back")
        if plan.proposed_by == "stated":
            raise Refusal(f"plan {plan.id} is what was stated outright; change or delete the intent instead")
        if plan.outcome in ("rolled_back", "rejected"):
            raise Refusal(f"plan {plan.id} is {plan.outcome.replace('_', ' ')} already")
        undone = self._undone(plan) if plan.outcome == "confirmed" else None
        self._state.holding = True
        self._withdraw("an operator rolled back")
        if undone:
            self._close(plan, "rolled_back", "an operator rolled it back")
            self._restate(undone, "operator", f"An operator rolled back plan {plan.id}.")
        self._enforce()
        return self._records.plan(plan.id) or plan

    def set_frozen(self, frozen: bool) -> None:
        """A plan on probation is still seen through; nothing new is begun."""
        overrides = frozen or self.desired.site.cluster.planner.mode == "frozen"
        self._state.frozen, self._state.holding = frozen if overrides else None, False
        self._rounds.drop()
        self._triggers.restated(self._clock.monotonic(), "operator")
        self._records.save(self._state)
        self._records.record("planner", f"the planner is now in mode {self.mode}")

    def _observe(self, reports: Reports) -> None:
        self.assurance.observe(self._clock.monotonic(), reports, self.desired)
        heard = {*map(worker_target, reports.workers), *map(link_target, reports.links), reports.gateway and GATEWAY}
        self._silent = {target for target in self.desired.configuration.targets() if target not in heard}
        for name, report in reports.links.items():
            for event in report.events:
                self._records.record("link", f"{link_target(name)}: {event}")

    def _enforce(self) -> None:
        if probation := self._probation:
            left_s = probation.started_at + probation.deadline_s + LEASE_MARGIN_S - self._clock.monotonic()
            trial = self.desired.tuned(probation.plan.changes).configuration
            self._faults = self._targets.reconcile(trial, max(left_s, LEASE_MARGIN_S), self._silent)
        else:
            self._faults = self._targets.reconcile(self.desired.configuration, None, self._silent)

    def _judge(self) -> None:
        before = {status.name: status.state for status in self._judged}
        self._judged = self.assurance.judge(self.desired, self._faults)
        for status in self._judged:
            if before.get(status.name, "unknown") != status.state:
                self._records.record("intent", f"{status.name} is {status.state}: {status.reason}")

    def _restate(self, desired: Desired, trigger: Trigger, why: str) -> Plan | None:
        """What is stated needs no probation. Whatever was being planned or tried for the old state is dropped."""
        self._withdraw("the intents changed")
        changes = changes_between(self.desired.configuration, desired.configuration)
        self.desired, self._state.tuning, self._failures = desired, desired.tuning, []
        self.assurance.unreached = {}
        self._triggers.restated(self._clock.monotonic(), trigger)
        self._enforce()
        if not changes:
            self._records.save(self._state)
            return None
        self.assurance.configuration_changed(self._clock.monotonic())
        plan = Plan(created_at=self._clock.now(), trigger=trigger, proposed_by="stated", changes=changes, rationale=why)
        plan.commands = preview.link_commands(desired, changes)
        self._close(plan, "confirmed", "stated outright, so it needs no probation")
        return plan

    def _withdraw(self, why: str) -> None:
        self._rounds.drop()
        probation, pending, self._probation, self._pending = self._probation, self._pending, None, None
        if probation:
            self.assurance.configuration_changed(self._clock.monotonic())
            self._close(probation.plan, "rolled_back", why)
        if pending:
            self._close(pending, "rejected", why)

    def _undone(self, plan: Plan) -> Desired:
        desired = self.desired
        try:
            undone = desired.tuned(plan.changes, undo=True)
            if desired.tuned(plan.changes).tuning != desired.tuning:
                raise ValueError("a later plan or intent has changed the same knobs")
        except ValueError as error:
            raise Refusal(f"plan {plan.id} cannot be rolled back: {error}") from None
        if refused := objections(desired.site, desired.intents, desired.stated, undone.tuning):
            raise Refusal(f"plan {plan.id} cannot be rolled back: {refused[0]}")
        return undone

    def _plan_if_due(self) -> None:
        desired, metrics, now = self.desired, self.assurance.metrics, self._clock.monotonic()
        if self._faults or self._silent:  # what cannot be seen or changed is not planned for
            return
        readings = self.assurance.within_reach(desired)
        twin = cache(lambda: observe_twin(desired.site, metrics, desired.intents, desired.configuration))
        # Misses that have stopped stay in the window for a while, and are no cause for a change.
        drifting = any(
            state_of(goal.objective, reading) == "violated"
            and state_of(goal.objective, self.assurance.recent(desired, goal.intent, goal.objective)) != "met"
            for goal, reading in readings.items()
        ) or bool(slow_paths(desired.configuration, {name: load.path_bit_s for name, load in twin().links.items()}))
        with_goals = frozenset(goal.intent.traffic_class for goal in readings)
        if trigger := self._triggers.due(now, drifting, with_goals, twin):
            self._failures = [(at, tuning) for at, tuning in self._failures if now - at < FAILURE_KEPT_S]
            steps, failed = recent_steps(metrics, desired.configuration), [tuning for _, tuning in self._failures]
            situation = Situation(desired.intents, readings, desired.stated, desired.tuning, twin(), steps, failed)
            self._rounds.start(situation, trigger, self._clock.now())

    def _accept(self, proposal: Proposal) -> None:
        self.assurance.unreached = proposal.unreached
        if proposal.stuck:
            self._triggers.failed(self._clock.monotonic())
            self._records.record("planner", "an objective is missed, and no remedy is predicted to help")
        if plan := proposal.plan:
            plan.commands = preview.link_commands(self.desired.tuned(plan.changes), plan.changes)
            if self.mode == "advise":
                self._close(plan, "pending", "")
                self._pending = plan
            else:
                self._try(plan)

    def _try(self, plan: Plan) -> None:
        desired = self.desired
        probation = Probation(plan, self._clock.monotonic(), self.assurance.within_reach(desired))
        try:
            trial = desired.tuned(plan.changes)
            if refused := objections(desired.site, desired.intents, desired.stated, trial.tuning):
                raise ValueError(refused[0])
            self._close(plan, "probation", "")
            self._targets.attempt(desired.configuration, trial.configuration, probation.deadline_s + LEASE_MARGIN_S)
        except (EnforceError, ValueError) as error:
            self._triggers.failed(self._clock.monotonic())
            self._close(plan, "rejected", str(error))
            return
        self._probation = replace(probation, started_at=self._clock.monotonic())
        self.assurance.configuration_changed(self._clock.monotonic())

    def _verify(self, probation: Probation) -> None:
        now, plan, site, metrics = self._clock.monotonic(), probation.plan, self.desired.site, self.assurance.metrics
        since = {
            goal: read(site, metrics, goal.intent, goal.objective, probation.started_at) for goal in probation.before
        }
        if (verdict := probation.verdict(now, since)) is None:
            return
        plan.measured = {goal.label: r.value for goal, r in since.items() if r.value is not None and r.value < math.inf}
        trial, self._probation = self.desired.tuned(plan.changes), None
        if verdict.confirmed:
            self.desired, self._state.tuning = trial, trial.tuning
            self._triggers.succeeded(now)
        else:
            self._failures.append((now, trial.tuning))
            self._triggers.failed(now)
            self.assurance.configuration_changed(now)
        self._close(plan, "confirmed" if verdict.confirmed else "rolled_back", verdict.reason)
        self._enforce()

    def _close(self, plan: Plan, outcome: Outcome, verdict: str) -> None:
        plan.outcome, plan.verdict = outcome, verdict
        self._records.save(self._state, plan)
        self._records.record("plan", f"plan {plan.id} is {outcome.replace('_', ' ')}: {verdict or plan.rationale}")
