"""What a control plane knows of its workers when it begins, with or without all of them."""

from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from enforcers.config import worker_target
from engine.ipc import wire
from engine.reports import WorkerInfo
from intent.cluster.schema import Cluster
from intent.cluster.workers import WorkerSpec
from planner.model.site import Site
from setpoint.processes.factory import StartError


class Placement(Struct):
    """Where the wanted processes are, by target."""

    pending: set[str] = set()  # not started yet
    absent: dict[str, str] = {}  # why it does not run, or could not
    failed: dict[str, str] = {}  # of the absent ones, those that never came up
    nodes: dict[str, str] = {}


def stoppable_targets(cluster: Cluster) -> set[str]:
    """The workers that the planner may start and stop."""
    return {worker_target(each.name) for each in cluster.embedded if cluster.may_move(each)}


def stopped_targets(cluster: Cluster, adopted: Collection[str]) -> set[str]:
    """The targets not to start: the spares or, where workers run already, all that a plan may have stopped."""
    stoppable = {worker_target(each.name): each.role for each in cluster.embedded if cluster.may_move(each)}
    resumes = any(target in adopted for target in stoppable)
    return {target for target, role in stoppable.items() if target not in adopted and (resumes or role == "spare")}


def discover(
    cluster: Cluster,
    sockets: Mapping[str, Path],
    stopped: Collection[str],
    adopted: Collection[str],
    placement: Placement,
) -> Site | None:
    """None while a process is still starting. An absent one is not waited for, since the rest can serve.

    Raises StartError if a process that was started just now gives up, or if no worker of a model can run.
    """
    for target, why in placement.failed.items():
        if target not in adopted:
            raise StartError(f"{target} did not start: {why}")
    expected = sockets.keys() - {*stopped, *placement.absent}
    for model in cluster.sources:
        targets = [worker_target(each.name) for each in cluster.pool(model).embedded]
        if expected.isdisjoint(targets):
            target = next(target for target in targets if target not in stopped)
            raise StartError(f"{target} cannot run, and nor can any other: {placement.absent[target]}")
    if expected & placement.pending or not all(wire.listens(sockets[target]) for target in expected):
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
    return Site(cluster, infos, nodes_by_worker(cluster, placement))


def nodes_by_worker(cluster: Cluster, placement: Placement) -> dict[str, str]:
    return {each.name: node for each in cluster.workers if (node := placement.nodes.get(worker_target(each.name)))}


def _presumed(cluster: Cluster, worker: WorkerSpec, heard: Mapping[str, WorkerInfo]) -> WorkerInfo:
    """A worker that has not reported yet is assumed to be like the running one whose spec is closest."""
    others = (each for each in cluster.pool(cluster.model_of(worker).name).embedded if each.name in heard)
    like = max(others, key=lambda each: (each.device == worker.device, each.node == worker.node))
    return replace(heard[like.name], role=worker.role, kv_address=None, notes=[])
