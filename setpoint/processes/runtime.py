"""Where the processes run that the fleet does not simply start and keep."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from enforcers.config import worker_target
from intent.cluster.schema import Cluster
from setpoint.processes.child import Child
from setpoint.processes.keeper import Keeper
from setpoint.processes.launches import Launches
from setpoint.processes.running import survivors


class Whereabouts(Struct):
    """By target."""

    unplaced: set[str] = set()  # wanted, and with no place yet
    absent: dict[str, str] = {}  # why it does not run, or could not
    failed: dict[str, str] = {}  # of those, the ones that never came up and gave a reason of their own
    nodes: dict[str, str] = {}


class Runtime(Protocol):
    def children(self, model: str) -> dict[str, Child]:
        """Those that the fleet is to run on this machine, from its start to its stop."""

    def files(self) -> list[Path]:
        """In the socket folder, and no leftovers."""

    def survey(self) -> tuple[Cluster, set[str]] | None:
        """The cluster as it is laid out, and the targets that run already. None until that is known."""

    def keep(self, workers: Collection[str]) -> Whereabouts:
        """Run these workers, and no others that may be stopped. It waits for neither."""

    def leave(self, end: bool) -> None: ...


class ThisMachine:
    """Only a worker whose role the planner may change is started and stopped here."""

    def __init__(self, cluster: Cluster, launches: Launches, tell: Callable[[str], None]) -> None:
        self._cluster, self._launches, self._tell = cluster, launches, tell
        self._movable: Mapping[str, Child] = {}
        self._keepers: dict[str, Keeper] = {}

    def children(self, model: str) -> dict[str, Child]:
        cluster, launches = self._cluster, self._launches
        workers = {each: launches.worker(each, model) for each in cluster.embedded}
        self._movable = {child.name: child for each, child in workers.items() if cluster.may_move(each)}
        children = [*map(launches.agent, cluster.links), *workers.values()]
        return {child.name: child for child in children if child.name not in self._movable}

    def files(self) -> list[Path]:
        return [child.record for child in self._movable.values()]

    def survey(self) -> tuple[Cluster, set[str]]:
        found = survivors(self._launches.folder) if self._movable else {}
        return self._cluster, {target for target, child in self._movable.items() if child.record.stem in found}

    def keep(self, workers: Collection[str]) -> Whereabouts:
        wanted = self._movable.keys() & set(map(worker_target, workers))
        keepers = self._keepers = {target: each for target, each in self._keepers.items() if not each.is_done}
        for target in wanted - keepers.keys():
            keepers[target] = Keeper(self._movable[target], self._tell)
        for target in keepers.keys() - wanted:
            keepers[target].leave(end=True)
        absent = {target: trouble for target in wanted if (trouble := keepers[target].trouble)}
        return Whereabouts(set(), absent, {target: why for target, why in absent.items() if keepers[target].failed})

    def leave(self, end: bool) -> None:
        for keeper in self._keepers.values():
            keeper.leave(end)
        for keeper in self._keepers.values():
            keeper.join()
