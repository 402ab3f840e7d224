"""What a control plane knows of its workers when it begins, with or without all of them."""

from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from enforcers.config import worker_target
from engine.ipc import wire
from engine.reports import WorkerInfo
from intent.cluster.schema import Cluster
from intent.cluster.workers import WorkerSpec
from planner.model.site import Site
from setpoint.processes.launches import StartError
from setpoint.processes.runtime import Whereabouts


def at_rest(cluster: Cluster, adopted: Collection[str]) -> set[str]:
    """The targets not to start: the spares or, where workers run already, all that a plan may have stopped."""
    movable = {worker_target(each.name): each.role for each in cluster.embedded if cluster.may_move(each)}
    resumes = any(target in adopted for target in movable)
    return {target for target, role in movable.items() if target not in adopted and (resumes or role == "spare")}


def muster(
    cluster: Cluster, sockets: Mapping[str, Path], resting: Collection[str], adopted: Collection[str], seen: Whereabouts
) -> Site | None:
    """None while something is on its way. What has no place, or no node, is not waited for: the rest can serve.

    Raises StartError if a process that was started just now gives up, or if no worker can run.
    """
    for target, why in seen.failed.items():
        if target not in adopted:
            raise StartError(f"{target} did not start: {why}")
    expected = sockets.keys() - {*resting, *seen.absent}
    if cluster.embedded and not any(worker_target(each.name) in expected for each in cluster.embedded):
        target = next(target for each in cluster.embedded if (target := worker_target(each.name)) not in resting)
        raise StartError(f"{target} cannot run, and nor can any other: {seen.absent[target]}")
    if expected & seen.unplaced or not all(wire.listens(sockets[target]) for target in expected):
        return None
    workers = [*cluster.embedded, *cluster.external]
    try:
        heard = {
            each.name: wire.call(sockets[target], "info", WorkerInfo)
            for each in workers
            if (target := worker_target(each.name)) in expected
        }
    except wire.CallError:  # one that was up has died since
        return None
    infos = {each.name: heard.get(each.name) or _presumed(cluster, each, heard) for each in workers}
    return Site(cluster, infos, nodes_by_worker(cluster, seen))


def nodes_by_worker(cluster: Cluster, seen: Whereabouts) -> dict[str, str]:
    return {each.name: node for each in cluster.workers if (node := seen.nodes.get(worker_target(each.name)))}


def _presumed(cluster: Cluster, worker: WorkerSpec, heard: Mapping[str, WorkerInfo]) -> WorkerInfo:
    """Until it has spoken for itself, it is taken to be like the worker that is stated most like it."""
    others = (each for each in cluster.embedded if each.name in heard)
    like = max(others, key=lambda each: (each.device == worker.device, each.node == worker.node))
    return replace(heard[like.name], role=worker.role, kv_address=None, notes=[])
