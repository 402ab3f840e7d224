"""The one process that talks to Ray.

Ray ends a program that loses its cluster, and takes over its signals, so that program is not the control plane. Like
the gateway it outlives the control plane, and goes on following the workers that Ray moves. Asked to stop, it ends
every process on every node.
"""

import argparse
import asyncio
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from engine.ipc import wire
from engine.process import logs
from setpoint.processes.child import release
from setpoint.processes.cleanup import PLACED_SUFFIX
from setpoint.processes.discovery import Placement
from setpoint.processes.ray.node_actor import ClusterCredentials
from setpoint.processes.ray.placement import ActorSpec, RayNode
from setpoint.processes.ray.reconciler import ActorReconciler

STEP_S = 0.5
CONNECT_S = 20  # left to itself, Ray tries for many minutes
_EVENTS_KEPT = 256
_Asked = tuple[dict[str, ActorSpec] | None, list[str]]  # the specs, and the targets that are wanted


class Placer:
    """Calls are answered from what the last step saw, so none waits for Ray."""

    def __init__(self, reconciler: ActorReconciler) -> None:
        self._reconciler = reconciler
        self._asked: _Asked = None, []
        self._placement: tuple[_Asked, Placement] = self._asked, Placement()
        self._targets, self._events = reconciler.targets, list[str]()

    def survey(self) -> tuple[list[RayNode], set[str]]:
        return self._reconciler.nodes, self._targets

    def reconcile(self, specs: dict[str, Any], wanted: list[str]) -> tuple[Placement, list[str]]:
        self._asked = msgspec.convert(specs, dict[str, ActorSpec]), wanted
        answered, placement = self._placement
        events = [self._events.pop(0) for _ in range(len(self._events))]
        return (placement if answered == self._asked else Placement(set(wanted), nodes=placement.nodes)), events

    def step(self) -> None:
        asked = self._asked
        self._placement = asked, self._reconciler.step(*asked, self._events)
        self._targets = self._reconciler.targets
        del self._events[:-_EVENTS_KEPT]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--control", type=Path, required=True)
    parser.add_argument("--cluster-id", required=True)
    parser.add_argument("--identity", type=Path, required=True, help="the certificate and key of the cluster")
    parser.add_argument("--release", action="store_true", help="only end what an earlier one has left running")
    arguments = parser.parse_args()
    logs.configure("ray", logging.WARNING)
    reconciler, placed = _connected(arguments), arguments.control.with_suffix(PLACED_SUFFIX)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):  # after Ray has set its own
        signal.signal(number, lambda *_: stopping.set())
    if not arguments.release:
        placed.touch()
        placer, loop = Placer(reconciler), asyncio.new_event_loop()
        calls = {"knobs": dict, "survey": placer.survey, "reconcile": placer.reconcile}
        loop.run_until_complete(wire.serve(arguments.control, calls))  # type: ignore[arg-type]
        threading.Thread(target=loop.run_forever, name="calls", daemon=True).start()
        while not stopping.wait(STEP_S):
            placer.step()
    reconciler.end_all()
    placed.unlink(missing_ok=True)


def _connected(arguments: argparse.Namespace) -> ActorReconciler:
    identity = "" if arguments.release else arguments.identity.read_text()
    credentials = ClusterCredentials(
        arguments.cluster_id, release(), identity, os.environ.get("SETPOINT_KV_SECRET", "")
    )
    deadline = threading.Timer(CONNECT_S, _give_up, [f"it does not answer within {CONNECT_S} s"])
    deadline.start()
    try:
        return ActorReconciler(arguments.control.parent, credentials, arguments.identity)
    except Exception as error:
        _give_up(" ".join(str(error).split())[:200] or repr(error))
    finally:
        deadline.cancel()


def _give_up(cause: str) -> NoReturn:
    way_out = "run `ray start` on this machine, and set RAY_ADDRESS if it has several clusters"
    print(f"cannot join a Ray cluster ({cause}); {way_out}", file=sys.stderr, flush=True)
    os._exit(2)


if __name__ == "__main__":
    main()
