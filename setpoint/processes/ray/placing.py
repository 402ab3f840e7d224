"""Brings Ray's actors in line with the orders, and keeps the files that say where each process listens."""

import hashlib
import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import ray
from ray.exceptions import ActorDiedError, RayError

from engine.ipc.remote import Remote, read
from setpoint.processes.launches import socket_path
from setpoint.processes.ray.node_actor import Papers, Post, Standing
from setpoint.processes.ray.placement import Node, Order
from setpoint.processes.running import STOP_GRACE_S
from setpoint.processes.runtime import Whereabouts

PATIENCE_S = 30.0  # for Ray to find a place, before it is said that there is none
_CLOSE_S, _BRIEF_CLOSE_S = STOP_GRACE_S - 5, 5
_SUFFIXES = (".sock", ".requests")
_A_LITTLE = 0.001  # of the resource by which Ray names a node; unlike a node's id, it is the same after a reboot


@dataclass
class _Actor:
    handle: Any
    asked_at: float = field(default_factory=time.monotonic)
    question: Any = None
    closing: bool = False
    kill_at: float = math.inf
    standing: Standing | None = None


class Placing:
    """For one thread. Its actors are detached and named, so they outlive this process and the next one finds them."""

    def __init__(self, folder: Path, papers: Papers, identity: Path) -> None:
        self._folder, self._papers, self._identity = folder, papers, identity
        ray.init("auto", namespace=f"setpoint-{papers.cluster_id}", log_to_driver=False, configure_logging=False)
        self._actors = {name: _Actor(ray.get_actor(name)) for name in ray.util.list_named_actors()}
        self._deaths: dict[str, str] = {}
        self._gpus: dict[str, float] = {}  # Ray forgets what a dead node had
        self.nodes = self._nodes()

    @property
    def targets(self) -> set[str]:
        return set(self._actors)

    def step(self, orders: Mapping[str, Order] | None, wanted: Collection[str], news: list[str]) -> Whereabouts:
        """Without orders it only follows what runs."""
        self.nodes = self._nodes()
        down = {node.address for node in self.nodes} - {node.address for node in self.nodes if node.alive}
        for target, actor in list(self._actors.items()):
            self._hear(target, actor, down, news)
        for target, actor in self._actors.items() if orders is not None else ():
            order = (orders or {}).get(target) if target in wanted else None
            if order is None or (actor.standing and actor.standing.digest != self._digest(order)):
                self._close(actor)
        for target in set(wanted).intersection(orders or ()) - self._actors.keys():
            self._actors[target] = _Actor(self._create(target, (orders or {})[target]))
        return self._whereabouts(orders or {}, wanted, down)

    def end_all(self) -> None:
        while self._actors:
            self.step({}, (), [])
            time.sleep(0.1)

    def _create(self, target: str, order: Order) -> Any:
        actor: Any = ray.remote(Post)
        return actor.options(
            name=target,
            get_if_exists=True,
            lifetime="detached",
            max_restarts=-1,
            num_cpus=order.cpus,
            num_gpus=order.gpus,
            resources={f"node:{order.task.node}": _A_LITTLE} if order.task.node else {},
            scheduling_strategy="SPREAD",
            runtime_env={"env_vars": {"RAY_worker_niceness": "0"}},  # or tokens wait for every other program
        ).remote(order, self._papers, self._digest(order))

    def _close(self, actor: _Actor) -> None:
        """One that has not been answering, as on a dead node, gets less time."""
        if not actor.closing:
            answers = actor.standing and time.monotonic() - actor.asked_at < _BRIEF_CLOSE_S
            actor.kill_at = time.monotonic() + (_CLOSE_S if answers else _BRIEF_CLOSE_S)
            actor.question, actor.closing = actor.handle.close.remote(), True

    def _hear(self, target: str, actor: _Actor, down: Collection[str], news: list[str]) -> None:
        """One question is open at a time, and none is waited for."""
        answered = actor.question is not None and bool(ray.wait([actor.question], timeout=0)[0])
        if actor.standing and actor.standing.node in down:
            actor.standing, actor.asked_at = None, time.monotonic()
            self._forget_addresses(target)
        if actor.closing:
            if answered or time.monotonic() >= actor.kill_at:
                ray.kill(actor.handle)
                self._forget_addresses(target)
                del self._actors[target]
            return
        if answered:
            try:
                self._note(target, actor, ray.get(actor.question), news)
            except ActorDiedError as error:  # it is asked for anew
                self._deaths[target] = f"Ray could not run it: {str(error).strip().splitlines()[-1][:300]}"
                del self._actors[target]
            except RayError:  # it is being restarted
                pass
        if answered or actor.question is None:
            actor.question = actor.handle.standing.remote()

    def _note(self, target: str, actor: _Actor, standing: Standing, news: list[str]) -> None:
        if actor.standing and actor.standing.ports != standing.ports:
            news.append(f"{target} had lost its actor, and Ray started it again on {standing.node}")
        actor.standing, actor.asked_at = standing, time.monotonic()
        self._deaths.pop(target, None)
        news += [f"on {standing.node}, {each}" for each in standing.news]
        for suffix, port in zip(_SUFFIXES, standing.ports, strict=False):
            path, remote = socket_path(self._folder, target, suffix), Remote(standing.node, port, str(self._identity))
            with suppress(OSError):  # such as a full disk; the next answer tries again
                if read(path) != remote:
                    remote.write(path)

    def _forget_addresses(self, target: str) -> None:
        for suffix in _SUFFIXES:
            socket_path(self._folder, target, suffix).unlink(missing_ok=True)

    def _whereabouts(self, orders: Mapping[str, Order], wanted: Collection[str], down: Collection[str]) -> Whereabouts:
        found, free = Whereabouts(), ray.available_resources()
        for target, order in orders.items():
            actor = self._actors.get(target)
            standing = actor.standing if actor and not actor.closing else None
            if node := standing.node if standing else order.task.node:
                found.nodes[target] = node
            if target in wanted and not standing:
                found.unplaced.add(target)
            if actor:
                has_no_room = not standing and time.monotonic() - actor.asked_at >= PATIENCE_S
            else:
                has_no_room = free.get("GPU", 0) < order.gpus or free.get("CPU", 0) < order.cpus
            if node in down:
                found.absent[target] = f"its node {node} is down"
            elif standing and standing.trouble:
                found.absent[target] = standing.trouble
                found.failed |= {target: standing.trouble} if standing.failed else {}
            elif target in wanted and target in self._deaths:
                found.absent[target] = found.failed[target] = self._deaths[target]
            elif has_no_room:
                found.absent[target] = order.needs
        return found

    def _nodes(self) -> list[Node]:
        found = []
        for each in ray.nodes():  # type: ignore[no-untyped-call]
            address, names = each["NodeManagerAddress"], (each["NodeManagerHostname"].lower(), each["NodeName"].lower())
            if each["Alive"]:
                self._gpus[address] = each["Resources"].get("GPU", 0)
            found.append(Node(address, names, each["Alive"], self._gpus.get(address, 0)))
        return found

    def _digest(self, order: Order) -> str:
        return hashlib.sha256(msgspec.json.encode([order.task, self._papers], order="sorted")).hexdigest()
