"""Which workers and link agents are up, starting, stopped or lost, and each worker's role in force."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from msgspec.structs import replace as with_fields

from enforcers.config import GATEWAY, TargetKind, link_target, worker_target
from engine.knobs import Controls
from engine.reports import Role
from planner.metrics.recent import Reports
from planner.model.desired import Desired
from planner.model.plan import Plan
from planner.model.site import Site
from planner.model.tuning import changed_specs, changes_roles

LOST_AFTER_S = 10.0  # a hiccup is waited out, not planned around
START_S = 600.0  # a first start on a machine downloads the model and measures its formats


class Membership:
    """A spare runs only while a plan gives it a role, so it is no fault that a stopped or starting one is silent."""

    def __init__(self, desired: Desired) -> None:
        self.stopped_spares = spares(desired)  # targets, as are the others
        self.starting: set[str] = set()
        self._lost: Collection[str] = ()
        self._silent_since: dict[str, float] = {}
        self._starting_since: dict[str, float] = {}

    @property
    def not_running(self) -> set[str]:
        return self.stopped_spares | self.starting

    @property
    def unresponsive(self) -> list[str]:
        """The targets that should have reported at the last tick, and did not."""
        not_running = self.not_running
        return [target for target in self._silent_since if target not in not_running]

    @property
    def in_doubt(self) -> bool:
        """A worker or link is unresponsive but not yet lost, so what is measured now says little of any plan."""
        unexplained = {target for target in self.unresponsive if target not in self._lost}
        return bool(unexplained) and GATEWAY not in unexplained

    def keep_only(self, targets: Collection[str]) -> None:
        """The others are gone, or are new processes of which nothing is known yet."""
        self.stopped_spares = self.stopped_spares.intersection(targets)
        self.starting = self.starting.intersection(targets)
        self._silent_since = {target: at for target, at in self._silent_since.items() if target in targets}

    def observe(self, now: float, reports: Reports, confirmed: Desired, in_force: Desired) -> Site:
        heard = {*map(worker_target, reports.workers), *map(link_target, reports.links), reports.gateway and GATEWAY}
        silent = [target for target in confirmed.configuration.targets() if target not in heard]
        stopped = spares(confirmed).intersection(silent)
        self.starting, self.stopped_spares = stopped - spares(in_force), stopped & spares(in_force)
        self._silent_since = {target: self._silent_since.get(target, now) for target in silent}
        self._starting_since = {target: self._starting_since.get(target, now) for target in self.starting}
        infos = reports.infos | {name: report.info for name, report in reports.workers.items() if report.info}
        workers = {}
        for name, info in confirmed.site.workers.items():
            role = "spare" if worker_target(name) in self.starting else _role(in_force, name)
            workers[name] = with_fields(infos.get(name, info), role=role)
        lost = dict(self._find_lost(now, reports, confirmed.site.lost))
        lost |= {
            worker_target(name): info.server.fault
            for name, info in workers.items()
            if info.server and info.server.fault
        }
        self._lost = lost
        return replace(confirmed.site, workers=workers, nodes={**confirmed.site.nodes, **reports.nodes}, lost=lost)

    def _find_lost(self, now: float, reports: Reports, before: Collection[str]) -> Iterator[tuple[str, str]]:
        """If the gateway is silent too, the control plane is more likely to be cut off than the targets lost."""
        for target, since in self._silent_since.items():
            why = reports.absent.get(target)
            if target in self.starting:
                if why or now - self._starting_since[target] >= START_S:
                    yield target, why or f"it did not start within {START_S:.0f} s"
            elif target in self.stopped_spares:
                if why:
                    yield target, why
            elif target != GATEWAY and (target in before or (reports.gateway and now - since >= LOST_AFTER_S)):
                yield target, why or "it does not answer"


def events(before: Site, after: Site, stopped_spares: Collection[str]) -> dict[str, str]:
    """By target, a message for each that was lost or has come back."""
    found = {target: f"{target} is lost: {why}" for target, why in after.lost.items() if target not in before.lost}
    found |= {target: f"{target} is back" for target in before.lost if target not in after.lost}
    return {target: message for target, message in found.items() if target not in stopped_spares}


def invalidates(plan: Plan, target: str, site: Site) -> bool:
    """A lost worker changes what any plan is judged by. One that comes back changes which roles are needed."""
    is_worker = TargetKind.of(target) is TargetKind.WORKER
    if target in site.lost:
        return is_worker or any(change.target == target for change in plan.changes)
    return is_worker and changes_roles(plan.changes)


def spares(desired: Desired) -> set[str]:
    return {worker_target(name) for name in desired.site.workers if _role(desired, name) == "spare"}


def may_have_crashed(plan: Plan, lost: Collection[str]) -> bool:
    """Whether the plan changed the role of a lost worker, or how much memory that worker takes."""
    specs = changed_specs(change for change in plan.changes if change.target in lost)
    return any(spec.controls in (Controls.ROLE, Controls.FORMAT, Controls.TIER_SIZE) for spec in specs)


def _role(desired: Desired, worker: str) -> Role:
    return desired.configuration.workers[worker].role or desired.site.workers[worker].role
