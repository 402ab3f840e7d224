"""The control loop: observe, judge, plan when there is cause, and see the plan through; and an operator's hand in it.

It is not thread-safe, and has no clock, socket or database of its own.
"""

from collections.abc import Collection, Iterable
from datetime import timedelta

from enforcers.config import link_target, worker_target
from intent.report import CAUSES
from intent.schema import Intent
from intent.status import IntentStatus, Status
from planner.assurance.assurance import Assurance
from planner.assurance.judge import outdated
from planner.control import membership
from planner.control.approval import Approvals
from planner.control.decisions import Refusal, awaiting, undoing
from planner.control.rollout import Rollout, Targets
from planner.control.rounds import Rounds
from planner.control.triggers import Triggers
from planner.control.verification import Verification
from planner.metrics.recent import STALE_S, Reports
from planner.model.clock import Clock
from planner.model.desired import Desired
from planner.model.plan import Plan, Trigger
from planner.model.site import Site
from planner.model.store import Records
from planner.propose.cache_release import release_plan
from planner.propose.overload import admission_plan
from planner.propose.replicas.moves import shortages
from planner.propose.replicas.rounds import Upkeep
from planner.propose.situation import Goal, Situation, slow_paths
from planner.record.record import Record
from planner.reports import preview

PENDING_FOR = timedelta(minutes=10)
RULES_REST_S = 60.0
PLANS_RECALLED = 200


class Controller:
    def __init__(
        self,
        site: Site,
        records: Records,
        targets: Targets,
        rounds: Rounds,
        clock: Clock,
        approvals: Approvals | None = None,
        record: Record | None = None,
    ) -> None:
        self._site, self._records, self._rounds, self._clock = site, records, rounds, clock
        self.assurance = Assurance(clock.monotonic(), record or Record(clock))
        self._evidence = self.assurance.evidence
        self._approvals = approvals or Approvals()
        self._rollout = Rollout(site, records, targets, clock, self._approvals, self._evidence.changed)
        self._triggers = Triggers(clock.monotonic())
        self._rules_from = clock.monotonic()
        self._roster, self._upkeep = membership.Roster(), Upkeep(clock.monotonic())
        history = records.chosen_plans(PLANS_RECALLED)
        self._verification = Verification(self.assurance, self._rollout, self._triggers, clock, history)
        self._judged: list[IntentStatus] = []
        self._rollout.unneeded = membership.spares(self.desired)
        self._rollout.enforce()
        self._judge()

    def tick(self, reports: Reports) -> None:
        """Once a second."""
        rollout, now = self._rollout, self._clock.now()
        self._observe(reports)
        if self.desired.active_at(now) != self.desired.active:
            self._restate(self.desired.at(now), "schedule", "A schedule began or ended.")
        rollout.enforce()
        self._evidence.note_faults(rollout.faults, self._site.lost.keys() - self._roster.resting)
        if rollout.probation:
            if self._evidence.settles(rollout.probation.plan, bool(self._roster.starting), reports.gateway):
                rollout.postpone()
            else:
                self._verification.verify(rollout.probation)
        elif rollout.pending:
            if abs(now - rollout.pending.created_at) > PENDING_FOR:  # the clock may have been set back
                rollout.withdraw("nobody approved it in time")
        elif self._verification.retries():
            self._rounds.drop()
        elif self._rounds.at_leisure:
            if self.assurance.to_plan_by(self.desired)[1]:
                self._rounds.drop()
                self._triggers.interrupted()
        elif not self._rounds.running and self.mode in ("auto", "advise"):
            self._plan_if_due()
        self._judge()
        self.assurance.plot(now, self.desired, self._judged)

    def collect(self) -> None:
        """Act on a round of planning, if it has ended."""
        if (proposal := self._rounds.result()) is None:
            return
        self.assurance.unreached = proposal.unreached
        if proposal.stuck:
            self._triggers.back_off(self._clock.monotonic())
            self._records.record("planner", proposal.stuck)
        if proposal.plan:
            self._put_forward(proposal.plan)

    @property
    def desired(self) -> Desired:
        return self._rollout.desired

    @property
    def in_force(self) -> Desired:
        """With the plan that is on probation, if there is one."""
        return self._rollout.probation.trial if self._rollout.probation else self.desired

    @property
    def running(self) -> set[str]:
        """The workers whose processes are needed. One that a plan releases runs on until that plan is confirmed."""
        unneeded = membership.spares(self.desired) & membership.spares(self.in_force)
        return {name for name in self._site.workers if worker_target(name) not in unneeded}

    @property
    def mode(self) -> str:
        stated, state = self._site.cluster.planner.mode, self._rollout.state
        if state.frozen or (stated == "frozen" and state.frozen is None):
            return "frozen"
        return "holding" if state.holding else "advise" if stated == "advise" else "auto"

    def status(self) -> Status:
        """May be called from any thread."""
        doing = "planning" if self._rounds.running else "watching"
        if probation := self._rollout.probation:
            doing = f"plan {probation.plan.id} is on probation{self._verification.delay}"
            if starting := self._roster.starting:
                doing = f"plan {probation.plan.id} waits for {', '.join(sorted(starting))} to start"
        if retrial := self._verification.retrial:
            doing = f"plan {retrial.plan.id} is being judged, now that traffic has returned"
        if pending := self._rollout.pending:
            doing = f"plan {pending.id} awaits approval"
        site = self._site
        notes = preview.notes(site) + membership.notes(site, self._roster.resting) + shortages(site)
        notes += [f"{target}: {why}" for target, why in self._rollout.faults.items() if target not in site.lost]
        notes += [f"link/{name}: {note}" for name, own in self.assurance.metrics.link_notes.items() for note in own]
        unclaimed = self.assurance.metrics.unclaimed
        is_fresh = self._clock.monotonic() - self._judged_as_of < STALE_S
        intents = self._judged if is_fresh else list(map(outdated, self._judged))
        return Status(intents=intents, unclaimed=unclaimed, mode=self.mode, planner=doing, notes=notes)

    def amend(self, intents: Iterable[Intent], deleted: Collection[str] = ()) -> None:
        """Store the intents and put what they state in force. Raises InputError, and then nothing has changed."""
        desired = self.desired.amended(intents, deleted, self._clock.now())
        changed = {name: each for name, each in desired.stored.items() if self.desired.stored.get(name) != each}
        if changed or deleted:
            self._records.save_intents(changed.values(), deleted)
            self._rollout.state.holding = False
            done = [(verb, names) for verb, names in (("Applied", changed), ("Deleted", deleted)) if names]
            self._restate(desired, "intent", " ".join(f"{verb} {', '.join(names)}." for verb, names in done))
            self._judge()

    def approve(self, plan: Plan) -> Plan:
        pending = self._approvals.answer(awaiting(self._rollout.pending, plan, "approved"))
        self._begin(pending)
        if pending.outcome == "rejected":
            raise Refusal(f"plan {plan.id} was not applied: {pending.verdict}")
        return pending

    def reject(self, plan: Plan) -> Plan:
        """It counts as a failure, so the planner does not offer the same again under such a load."""
        pending = awaiting(self._rollout.pending, plan, "rejected")
        if pending.precedent:
            pending.precedent.failed = True
        self._triggers.back_off(self._clock.monotonic())
        self._rollout.withdraw("an operator rejected it")
        return pending

    def roll_back(self, plan: Plan | None = None) -> Plan:
        """By default the planner's latest that still stands. The planner then holds still."""
        plan, undone = undoing(self._records, self.desired, plan)
        self._rollout.state.holding = True
        self._rounds.drop()
        self._rollout.withdraw("an operator rolled back")
        self._verification.forget(plan)
        if undone:
            self._rollout.record(plan, "rolled_back", "an operator rolled back")
            self._restate(undone, "operator", f"An operator rolled back plan {plan.id}.")
        return self._records.plan(plan.id) or plan

    def set_frozen(self, frozen: bool) -> None:
        """A plan on probation is still seen through; nothing new is begun."""
        state, overrides = self._rollout.state, frozen or self._site.cluster.planner.mode == "frozen"
        state.frozen, state.holding = frozen if overrides else None, False
        self._rounds.drop()
        self._triggers.restated(self._clock.monotonic(), "operator")
        self._records.save(state)
        self._records.record("planner", f"the planner is now in mode {self.mode}")

    def _observe(self, reports: Reports) -> None:
        for gap in self.assurance.observe(self._clock.monotonic(), reports, self.desired):
            self._records.record("outage", f"{CAUSES[gap.cause]}: {gap.end - gap.start:.1f} s")
        site = self._roster.observe(self._clock.monotonic(), reports, self.desired, self.in_force)
        self._rollout.silent, self._rollout.unneeded = self._roster.silent, self._roster.resting | self._roster.starting
        if site != self._site:
            self._resurvey(site)
        self._evidence.in_doubt = self._roster.in_doubt(site)
        for name, report in reports.links.items():
            for event in report.events:
                self._records.record("link", f"{link_target(name)}: {event}")

    def _resurvey(self, site: Site) -> None:
        """What was planned or concluded with other workers is void."""
        before, self._site, rollout, now = self._site, site, self._rollout, self._clock.monotonic()
        rollout.resurvey(site)
        if any(info.role != before.workers[name].role for name, info in site.workers.items()):
            self._upkeep.roles_changed(now)
        if news := membership.changes(before, site, self._roster.resting):
            for each in news.values():
                self._records.record("process", each)
            self._rounds.drop()
            self.assurance.unreached = {}
            self._triggers.restated(now, "drift")
            plan = rollout.probation.plan if rollout.probation else rollout.pending
            if plan and (causes := [said for target, said in news.items() if membership.voids(plan, target, site)]):
                if plan.precedent and rollout.probation:
                    plan.precedent.failed = membership.may_have_ended(plan, news.keys() & site.lost.keys())
                rollout.withdraw(causes[0])

    def _judge(self) -> None:
        before = {status.name: status.state for status in self._judged}
        self._judged = self.assurance.judge(self.desired, self._rollout.faults)
        self._judged_as_of = self.assurance.metrics.now
        for status in self._judged:
            if before.get(status.name, "unknown") != status.state:
                self._records.record("intent", f"{status.name} is {status.state}: {status.reason}")

    def _restate(self, desired: Desired, trigger: Trigger, why: str) -> None:
        self._rounds.drop()
        self.assurance.unreached = {}
        self._triggers.restated(self._clock.monotonic(), trigger)
        self._rollout.restate(desired, trigger, why)

    def _plan_if_due(self) -> None:
        if self._rollout.faults.keys() - self._site.lost.keys():  # it may yet answer; what stays silent is left out
            return
        desired, now = self.desired, self._clock.monotonic()
        twin = self.assurance.twin(desired)
        readings, missed = self.assurance.to_plan_by(desired)
        drifting = {goal.label for goal in missed}
        drifting |= set(map(link_target, slow_paths(desired.configuration, twin)))

        def situation() -> Situation:
            steps = self._evidence.steps(desired.configuration)
            history = self._records.chosen_plans(PLANS_RECALLED)[::-1]
            return Situation(desired.intents, readings, desired.stated, desired.tuning, twin, steps, history)

        if plan := self._upkeep.plan(now, situation, self._site, self._clock.now()):
            self._put_forward(plan)
        elif trigger := self._triggers.due(now, drifting, {goal.intent.traffic_class for goal in readings}, twin):
            self._rounds.start(situation(), trigger, self._clock.now())
        elif now >= self._rules_from and (plan := self._by_rule(missed)):
            self._rules_from = now + RULES_REST_S
            self._put_forward(plan)

    def _by_rule(self, missed: Iterable[Goal]) -> Plan | None:
        desired, metrics, at = self.desired, self.assurance.metrics, self._clock.now()
        spared = {goal.intent.traffic_class for goal in missed if not self._triggers.has_planned_for(goal.label)}
        spared |= {goal.intent.traffic_class for goal in self._evidence.just_restored}
        return admission_plan(desired, metrics, at, spared) or release_plan(
            desired, metrics, self._evidence.unchanged_s, at
        )

    def _put_forward(self, plan: Plan) -> None:
        plan.commands = preview.link_commands(self.desired.tuned(plan.changes), plan.changes)
        self._rollout.hold(plan) if self.mode == "advise" else self._begin(plan)

    def _begin(self, plan: Plan) -> None:
        if not self._rollout.begin(plan, self.assurance.within_reach(self.desired)):
            self._triggers.back_off(self._clock.monotonic())
