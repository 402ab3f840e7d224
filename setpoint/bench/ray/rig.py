"""`setpoint serve` on a Ray cluster of two nodes, each in a network namespace of its own."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import httpx
import psutil

from setpoint.client.rest import Client
from setpoint.lab.network import Lab
from setpoint.lab.nodes import LabNode, environment
from setpoint.processes.namespaces import in_netns
from setpoint.terminal.output import Failure

URL, INFERENCE_URL = "http://127.0.0.1:8700", "http://127.0.0.1:8000"  # in the head's namespace
START_S = 600  # the first start compiles the kernels and measures every format
WORKER, AGENT = "engine.worker", "enforcers.link.agent"
T = TypeVar("T")


class Rig:
    """Use it from a thread that is in the head's namespace. The control plane and the gateway run there."""

    def __init__(self, lab: Lab, folder: Path, second_gpus: int) -> None:
        token, self.folder = secrets.token_urlsafe(), folder
        self.env = environment(lab.sender, folder) | {"SETPOINT_TOKEN": token}
        self.head, self.second = LabNode(lab.sender, self.env, cpus=3), LabNode(lab.receiver, self.env, 2, second_gpus)
        self.client = Client(URL, token)

    def serve(self, spec: Mapping[str, object]) -> None:
        cluster, log = self.folder / "cluster.yaml", self.folder / "serve.log"
        cluster.write_text(json.dumps({"apiVersion": "setpoint/v1", "kind": "Cluster", "spec": spec}))
        with log.open("ab") as output:
            self.control_plane = self.setpoint("serve", "-f", str(cluster), output=output.fileno())
        wait_for(lambda: self.control_plane.poll() is not None or _is_healthy(), "the control plane", START_S)
        if self.control_plane.poll() is not None:
            raise Failure(f"setpoint serve did not start: {log.read_text(errors='replace').strip().splitlines()[-1]}")

    def setpoint(self, *arguments: str, output: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        command = in_netns(self.head.end.netns, [sys.executable, "-P", "-m", "setpoint", *arguments])
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=os.environ | self.env
        )

    def serving(self) -> set[psutil.Process]:
        """The gateway, the workers and the link agents of both nodes."""
        modules = ("engine.gateway", WORKER, AGENT)
        return {each for node in (self.head, self.second) for module in modules for each in node.processes(module)}

    def roles(self) -> dict[str, str]:
        return {worker.name: worker.role for worker in self.client.workers() if worker.up}

    def sent_bit_s(self, traffic_class: str) -> float:
        """Through that class's queue on the head, by the kernel's counters. Only the class's KV is put there."""
        (link,) = (link for link in self.client.links() if link.name.endswith(self.head.end.address))
        return sum(queue.sent_bit_s for queue in link.classes if queue.name == traffic_class)


@contextmanager
def two_nodes(lab: Lab, second_gpus: int = 0) -> Iterator[Rig]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # Ray's sockets need a short path
        rig = Rig(lab, Path(folder), second_gpus)
        stack.callback(rig.client.close)
        for node in (rig.head, rig.second):
            stack.callback(node.pull_the_plug)
            node.start()
        yield rig


def wait_for(condition: Callable[[], T], what: str, within_s: float = 180) -> T:
    deadline = time.monotonic() + within_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Failure(f"waited {within_s:.0f} s in vain for {what}")
        time.sleep(0.25)
    return result


def missing_workers() -> list[str]:
    """Those that the gateway has no connection to."""
    return list(httpx.get(f"{INFERENCE_URL}/health", trust_env=False, timeout=60).json()["missing_workers"])


def _is_healthy() -> bool:
    with suppress(httpx.HTTPError):
        return httpx.get(f"{URL}/health", trust_env=False).is_success
    return False
