"""Who is there to plan with: each worker's role in force, and the workers and link agents that stay silent."""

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


class Roster:
    """A spare runs only while a plan gives it a role, so its silence is no fault, and nor is that of its start."""

    def __init__(self) -> None:
        self.resting: set[str] = set()  # targets, as are the others
        self.starting: set[str] = set()
        self._silent_since: dict[str, float] = {}
        self._starting_since: dict[str, float] = {}

    @property
    def silent(self) -> list[str]:
        return list(self._silent_since)

    def observe(self, now: float, reports: Reports, confirmed: Desired, in_force: Desired) -> Site:
        heard = {*map(worker_target, reports.workers), *map(link_target, reports.links), reports.gateway and GATEWAY}
        silent = [target for target in confirmed.configuration.targets() if target not in heard]
        stopped = spares(confirmed).intersection(silent)
        self.starting, self.resting = stopped - spares(in_force), stopped & spares(in_force)
        self._silent_since = {target: self._silent_since.get(target, now) for target in silent}
        self._starting_since = {target: self._starting_since.get(target, now) for target in self.starting}
        infos = reports.infos | {name: report.info for name, report in reports.workers.items() if report.info}
        workers = {}
        for name, info in confirmed.site.workers.items():
            role = "spare" if worker_target(name) in self.starting else _role(in_force, name)
            workers[name] = with_fields(infos.get(name, info), role=role)
        lost = dict(self._lost(now, reports, confirmed.site.lost))
        lost |= {
            worker_target(name): info.server.fault
            for name, info in workers.items()
            if info.server and info.server.fault
        }
        return replace(confirmed.site, workers=workers, nodes={**confirmed.site.nodes, **reports.nodes}, lost=lost)

    def in_doubt(self, site: Site) -> bool:
        """Something is silent that may yet answer, so what is measured now says little of any plan."""
        unexplained = self._silent_since.keys() - {*site.lost, *self.resting, *self.starting}
        return bool(unexplained) and GATEWAY not in unexplained

    def _lost(self, now: float, reports: Reports, before: Collection[str]) -> Iterator[tuple[str, str]]:
        """With the gateway silent too, it is more likely we who are cut off."""
        for target, since in self._silent_since.items():
            why = reports.absent.get(target)
            if target in self.starting:
                if why or now - self._starting_since[target] >= START_S:
                    yield target, why or f"it did not start within {START_S:.0f} s"
            elif target in self.resting:
                if why:
                    yield target, why
            elif target != GATEWAY and (target in before or (reports.gateway and now - since >= LOST_AFTER_S)):
                yield target, why or "it does not answer"


def changes(before: Site, after: Site, resting: Collection[str]) -> dict[str, str]:
    """By target, what an operator should hear of."""
    news = {target: f"{target} is lost: {why}" for target, why in after.lost.items() if target not in before.lost}
    news |= {target: f"{target} is back" for target in before.lost if target not in after.lost}
    return {target: said for target, said in news.items() if target not in resting}


def voids(plan: Plan, target: str, site: Site) -> bool:
    """A worker less changes what any plan is judged by, and a worker more what roles are needed."""
    is_worker = TargetKind.of(target) is TargetKind.WORKER
    if target in site.lost:
        return is_worker or any(change.target == target for change in plan.changes)
    return is_worker and changes_roles(plan.changes)


def notes(site: Site, resting: Collection[str]) -> list[str]:
    return [
        f"{target} is a spare that cannot start: {why}"
        if target in resting
        else f"{target} is lost, and the planner does without it: {why}"
        for target, why in site.lost.items()
    ]


def spares(desired: Desired) -> set[str]:
    return {worker_target(name) for name in desired.site.workers if _role(desired, name) == "spare"}


def may_have_ended(plan: Plan, lost: Collection[str]) -> bool:
    """Whether it changed the role of one of these, or changed how much memory one takes."""
    specs = changed_specs(change for change in plan.changes if change.target in lost)
    return any(spec.controls in (Controls.ROLE, Controls.FORMAT, Controls.TIER_SIZE) for spec in specs)


def _role(desired: Desired, worker: str) -> Role:
    return desired.configuration.workers[worker].role or desired.site.workers[worker].role
