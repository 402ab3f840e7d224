"""`setpoint serve` on a Ray cluster of two nodes, each in a network namespace of its own."""

import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psutil

from setpoint.bench.support.documents import write_cluster
from setpoint.bench.support.servers import SETPOINT, await_healthy, spawn
from setpoint.client.rest import Client
from setpoint.lab.network import Lab
from setpoint.lab.nodes import LabNode, environment
from setpoint.processes.namespaces import in_netns

CONTROL_PORT = 8700  # in the head's namespace, as is the inference port
URL, INFERENCE_URL = f"http://127.0.0.1:{CONTROL_PORT}", "http://127.0.0.1:8000"
WORKER, AGENT = "engine.worker", "enforcers.link.agent"


class RayTestbed:
    """Use it from a thread that is in the head's namespace. The control plane and the gateway run there."""

    def __init__(self, lab: Lab, folder: Path, second_gpus: int) -> None:
        token, self.folder = secrets.token_urlsafe(), folder
        self.env = environment(lab.sender, folder) | {"SETPOINT_TOKEN": token}
        self.head = LabNode(lab, lab.sender, self.env, cpus=3)
        self.second = LabNode(lab, lab.receiver, self.env, cpus=2, gpus=second_gpus)
        self.client = Client(URL, token)

    def serve(self, spec: Mapping[str, object]) -> None:
        log = self.folder / "serve.log"
        command = in_netns(self.head.end.netns, [*SETPOINT, "serve", "-f", str(write_cluster(self.folder, spec))])
        self.control_plane = spawn("setpoint serve", command, log, self.env)
        await_healthy("setpoint serve", self.control_plane, log, CONTROL_PORT)

    def serving(self) -> set[psutil.Process]:
        """The gateway, the workers and the link agents of both nodes."""
        modules = ("engine.gateway", WORKER, AGENT)
        return {each for node in (self.head, self.second) for module in modules for each in node.processes(module)}

    def roles(self) -> dict[str, str]:
        return {worker.name: worker.role for worker in self.client.workers() if worker.up}

    def sent_bit_s(self, traffic_class: str) -> float:
        """The rate through a class's queue on the head node, by the kernel's counters. Only its KV goes there."""
        (link,) = (link for link in self.client.links() if link.name.endswith(self.head.end.address))
        return sum(queue.sent_bit_s for queue in link.classes if queue.name == traffic_class)


@contextmanager
def two_nodes(lab: Lab, second_gpus: int = 0) -> Iterator[RayTestbed]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # Ray's sockets need a short path
        testbed = RayTestbed(lab, Path(folder), second_gpus)
        stack.callback(testbed.client.close)
        for node in (testbed.head, testbed.second):
            stack.callback(node.power_off)
            node.start()
        yield testbed


def missing_workers() -> list[str]:
    """The workers to which the gateway has no connection."""
    return list(httpx.get(f"{INFERENCE_URL}/health", trust_env=False, timeout=60).json()["missing_workers"])
