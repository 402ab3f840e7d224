"""The changes of one worker's role that the cluster file's bounds allow."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from enforcers.config import Settings, spec_of, worker_target
from engine.reports import Role
from planner.model.site import Site
from planner.model.tuning import combined
from planner.propose import critic
from planner.propose.situation import Situation

Roles = Mapping[str, Role]


class Move(NamedTuple):
    worker: str
    before: Role
    after: Role

    def __str__(self) -> str:
        if self.before == "spare":
            return f"start {self.worker} with role {self.after}"
        return f"stop {self.worker}" if self.after == "spare" else f"move {self.worker} to role {self.after}"


def roles(situation: Situation, tuning: Settings) -> dict[str, Role]:
    """Of the workers that can be moved: embedded, not lost, and spare or in a role that has bounds."""
    site, knobs = situation.site, situation.stated.overlaid(tuning).workers
    present = (name for name in site.workers if worker_target(name) not in site.lost)
    return {name: role for name in present if (role := knobs[name].role)}


def excess(site: Site, held: Roles) -> int:
    """How many workers the roles are away from their bounds."""
    counts = Counter[str](held.values())
    bounds = site.cluster.replicas.by_role()
    return sum(max(each.least - counts[role], counts[role] - each.most, 0) for role, each in bounds.items())


def moves(site: Site, held: Roles, taken: Collection[str] = ()) -> Iterator[Move]:
    """First those that start no process; of those, the ones of workers that are not in the file's role.

    Of workers that are alike, only one is tried.
    """
    wanted: list[Role] = [*site.cluster.replicas.by_role(), "spare"]
    free = {name: info for name, info in site.workers.items() if name in held and name not in taken}
    stated = {name: site.baseline(name).role for name in free}
    kinds = {(held[name], stated[name], site.nodes.get(name), info.device): name for name, info in free.items()}
    for name in sorted(kinds.values(), key=lambda name: (held[name] == "spare", held[name] == stated[name])):
        for role in wanted:
            before, after = excess(site, held), excess(site, {**held, name: role})
            if role != held[name] and (not after or after < before):
                yield Move(name, held[name], role)


def moved(situation: Situation, tuning: Settings, move: Move) -> Settings | str:
    """The worker takes on the tuning of one that has the role, since KV passes only between equal formats.

    Returns the critic's objection if it may not.
    """
    target, site = worker_target(move.worker), situation.site
    peers = sorted(site.serving, key=lambda name: site.workers[name].role != move.after)
    if move.after != "spare" and (peer := next((name for name in peers if name != move.worker), None)):
        own, theirs = tuning.get(target, {}), tuning.get(worker_target(peer), {})
        sizes = {knob for knob in own | theirs if spec_of(target, knob).unit == "bytes"}  # these fit one machine
        kept = {knob: value for knob, value in own.items() if knob in sizes}
        tuning = tuning | {target: kept | {knob: value for knob, value in theirs.items() if knob not in sizes}}
    tuning = combined(situation.stated, tuning, {target: {"role": move.after}})
    return critic.forbidden(situation, tuning) or tuning
