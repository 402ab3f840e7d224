"""Several workers on a virtual clock, which start, change roles and die. It is a controller's clock and targets."""

from datetime import timedelta
from itertools import count

from msgspec.structs import replace

from enforcers.enforcer import EnforceError
from engine.reports import StepSample, WorkerReport
from planner.control.controller import Controller
from planner.control.rounds import Rounds
from planner.metrics.recent import Reports
from planner.model.site import Site
from planner.model.step_time import fit
from planner.twin.cluster import VirtualCluster, VirtualWorker
from planner.twin.wire import Wire
from planner.twin.workload import LinkLoad
from setpoint.bench.loop.books import Books
from setpoint.storage.store import Store
from tests.support.world import BLOCKS, START, at_once, site

LOADING_S = 20


class Member(VirtualWorker):
    def __init__(self, info, knobs):
        super().__init__(info.role, knobs, BLOCKS, 1, fit(tuple(info.profiles[0].steps)))
        self.wanted, self.steps = knobs, []

    def start_step(self, now):
        if self.wanted != self.scheduler.knobs:
            self.scheduler.configure(self.wanted)
        super().start_step(now)

    def seconds(self, *size):
        self.steps.append(StepSample(*size, super().seconds(*size)))
        return self.steps[-1].seconds

    def report(self):
        steps, self.steps = self.steps, []
        return WorkerReport(self.scheduler.knobs.key, steps, {}, 10**8, BLOCKS)


class Crew:
    """`roles` are by worker. `load` is by class: requests a second, prompt tokens and output tokens."""

    def __init__(self, folder, roles, **cluster):
        alike = site(workers=[{"name": name, "role": role} for name, role in roles.items()], **cluster)
        self.site = Site(alike.cluster, {name: replace(alike.workers[name], role=roles[name]) for name in roles})
        self.store, self.load, self.down = Store(folder / "setpoint.db"), {}, {}
        self.members = {name: self._member(name) for name, role in roles.items() if role != "spare"}
        self._cluster = VirtualCluster([], Wire(None, LinkLoad(None, {}), ()), 1 << 20)
        self._books, self._ready_at, self._due, self._prompts = Books(self._cluster), {}, {}, count(1)
        self.restart()

    def restart(self):
        self.controller = Controller(self.site, self.store, self, Rounds(None, at_once), self)

    def monotonic(self):
        return self._cluster.now

    def now(self):
        return START + timedelta(seconds=self._cluster.now)

    def attempt(self, current, desired, expires_s):
        for name, knobs in desired.workers.items():
            if knobs != current.workers[name] and name not in self.members:
                raise EnforceError(f"{name} does not answer")
        self.reconcile(desired)

    def reconcile(self, desired, expires_s=None, silent=()):
        for name in desired.workers.keys() & self.members.keys():
            self.members[name].wanted = desired.workers[name]
        return dict.fromkeys(silent, "it does not answer")

    def kill(self, name):
        """It stays down until it is taken out of `down`. Every request in flight is forgotten."""
        self.down[name] = "its node is down"
        self._cluster.open.clear()
        self._cluster.wire = Wire(None, LinkLoad(None, {}), ())
        self.members = {other: self._member(other, own.wanted) for other, own in self.members.items() if other != name}

    @property
    def roles(self):
        """Of the processes that run."""
        return {name: each.wanted.role or self.site.workers[name].role for name, each in self.members.items()}

    @property
    def chosen(self):
        return [plan for plan in self.store.plans(1000) if plan.proposed_by != "stated"]

    @property
    def moves(self):
        changes = ((plan, change) for plan in self.chosen for change in plan.changes if change.knob == "role")
        return [(change.target, change.before, change.after, plan.outcome) for plan, change in changes]

    def status(self, name):
        return next(each for each in self.controller.status().intents if each.name == name)

    def run(self, seconds):
        for _ in range(seconds):
            self._start_and_stop()
            self._serve_until(self._cluster.now + 1)
            workers = {name: member.report() for name, member in self.members.items()}
            absent = {f"worker/{name}": why for name, why in self.down.items()}
            self.controller.tick(Reports(self._books.report(), workers, absent=absent))
            self.controller.collect()

    def _member(self, name, knobs=None):
        return Member(self.site.workers[name], knobs or self.site.baseline(name))

    def _start_and_stop(self):
        needed = self.controller.running - self.down.keys()
        self.members = {name: each for name, each in self.members.items() if name in needed or each.load}
        self._ready_at = {
            name: self._ready_at.get(name, self._cluster.now + LOADING_S) for name in needed - self.members.keys()
        }
        self.members |= {name: self._member(name) for name, at in self._ready_at.items() if at <= self._cluster.now}
        roles = self.roles
        whole = not {"prefill", "decode"} <= set(roles.values())
        for name, member in self.members.items():
            member.role = "both" if whole and roles[name] != "spare" else roles[name]
        self._cluster.workers = list(self.members.values())

    def _serve_until(self, end):
        cluster = self._cluster
        while cluster.now < end:
            for name, (rate, prompt, output) in self.load.items():
                if self._due.setdefault(name, cluster.now) <= cluster.now:
                    self._due[name] = cluster.now + 1 / rate
                    if any(member.role != "spare" for member in cluster.workers):
                        self._books.open(cluster.submit(name, [next(self._prompts)] * prompt, output))
                    else:
                        self._books.shed(name)
            until = min([end, *(self._due[name] for name in self.load)])
            if cluster.workers:
                self._books.close(cluster.advance(until))
            else:
                cluster.now = until
