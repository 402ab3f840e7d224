"""The controller's own lines in `setpoint status`."""

from collections import Counter
from collections.abc import Collection, Iterator

from enforcers.config import link_target
from planner.control.rollout import Rollout
from planner.control.states import AwaitingApproval, ControllerState, OnProbation, Planning, Reverifying, Watching
from planner.metrics.recent import Metrics
from planner.model.notes import site_notes


def activity(state: ControllerState, starting: Collection[str], delay: str) -> str:
    match state:
        case Watching():
            return "watching"
        case Planning():
            return "planning"
        case AwaitingApproval(plan):
            return f"plan {plan.id} awaits approval"
        case OnProbation(probation) if starting:
            return f"plan {probation.plan.id} waits for {', '.join(sorted(starting))} to start"
        case OnProbation(probation):
            return f"plan {probation.plan.id} is on probation{delay}"
        case Reverifying(probation):
            return f"plan {probation.plan.id} is being judged, now that traffic has returned"


def notes(rollout: Rollout, metrics: Metrics) -> Iterator[str]:
    site = rollout.desired.site
    yield from site_notes(site)
    for target, why in site.lost.items():
        if target in rollout.membership.stopped_spares:
            yield f"{target} is a spare that cannot start: {why}"
        else:
            yield f"{target} is lost, and the planner does without it: {why}"
    counts = Counter[str](info.role for info in next(iter(site.pools.values())).serving.values())
    for role, bounds in site.cluster.replicas.by_role().items():
        if counts[role] < bounds.least:
            yield f"role {role} has {counts[role]} of the {bounds.least} workers that it must have"
    yield from (f"{target}: {why}" for target, why in rollout.faults.items() if target not in site.lost)
    yield from (f"{link_target(name)}: {note}" for name, own in metrics.link_notes.items() for note in own)
