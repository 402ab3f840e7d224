"""The two ways in which a part gets intents onto a lab's link: by the agent alone, or by the whole control plane."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from enforcers.link.policy import LinkPolicy
from intent import conflicts
from intent.cluster import LinkSpec
from intent.documents import read_cluster, read_intents
from intent.vocabulary import API_VERSION
from planner.links import critic
from planner.links.compile import stated_policy
from setpoint.bench.parts import Result as Result
from setpoint.client import ApiError, Client
from setpoint.lab.agent import Agent
from setpoint.lab.network import Lab

Specs = Mapping[str, Mapping[str, object]]  # each intent's spec, by name
NOON = datetime(2026, 1, 15, 12, tzinfo=UTC)  # schedules are read at one fixed moment
_START_S = 120


def document(specs: Specs) -> bytes:
    """An intent file. JSON is YAML."""
    return "\n---\n".join(
        json.dumps({"apiVersion": API_VERSION, "kind": "Intent", "metadata": {"name": name}, "spec": spec})
        for name, spec in specs.items()
    ).encode()


def cluster(lab: Lab, capacity_bit_s: int) -> bytes:
    end = lab.sender
    link = {"name": "kv", "interface": end.interface, "netns": end.netns, "capacity": f"{capacity_bit_s}bit/s"}
    spec = {"workers": [], "links": [link]}
    return json.dumps({"apiVersion": API_VERSION, "kind": "Cluster", "spec": spec}).encode()


def link(lab: Lab, capacity_bit_s: int) -> LinkSpec:
    return read_cluster(cluster(lab, capacity_bit_s), "cluster").links[0]


def policy(on: LinkSpec, specs: Specs) -> LinkPolicy:
    """The steps by which the control plane turns a file into a policy. Raises InputError as it would."""
    intents = read_intents(document(specs), "intents")
    conflicts.check(intents)
    critic.check([on], intents)
    return stated_policy(on, conflicts.merge(each for each in intents if each.active(NOON)), {})


@contextmanager
def agent(lab: Lab) -> Iterator[Agent]:
    with tempfile.TemporaryDirectory() as folder, Agent(lab.sender, Path(folder)) as started:
        yield started


@contextmanager
def control_plane(lab: Lab) -> Iterator[Client]:
    """`setpoint serve`, with the lab's link and no workers."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cluster.yaml").write_bytes(cluster(lab, lab.capacity_bit_s))
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            port, inference_port = one.getsockname()[1], other.getsockname()[1]
        command = [sys.executable, "-P", "-m", "setpoint", "serve", "-f", str(folder / "cluster.yaml")]
        command += ["--state", str(folder / "state"), "--port", str(port), "--inference-port", str(inference_port)]
        token = secrets.token_hex(32)
        with (folder / "log").open("w") as log:
            server = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, "SETPOINT_TOKEN": token})
        try:
            with Client(f"http://127.0.0.1:{port}", token) as client:
                _wait_for(client, server, folder / "log")
                yield client
        finally:
            server.terminate()
            server.wait()


def _wait_for(client: Client, server: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_S
    while True:
        try:
            client.status()
            return
        except ApiError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"setpoint serve did not start: {log.read_text()[-1000:]}") from None
            time.sleep(0.2)
