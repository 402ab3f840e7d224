"""A real `setpoint serve` with a prefill worker, a decode worker and a shaped link, seen from outside."""

import contextlib
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import psutil

from engine.ipc import wire
from engine.process.logs import last_line
from setpoint.bench.faults import sandbox
from setpoint.bench.faults.invariants import TIMEOUT_S, InvariantError, until
from setpoint.bench.faults.llm import FailingModel
from setpoint.bench.support.documents import write_cluster
from setpoint.bench.support.servers import SETPOINT, await_healthy, spawn
from setpoint.client.rest import Client
from setpoint.lab.namespaces import enter_user_namespace, unavailable
from setpoint.lab.network import Lab
from setpoint.processes.machine import free_ports
from setpoint.terminal.output import Failure, say

CAPACITY_BIT_S = 100_000_000
CONTROL, GATEWAY, PREFILL, DECODE, AGENT = ROLES = "control", "gateway", "worker-p0", "worker-d0", "link-kv"
_FIRST_START_S = 3600  # it may download the model, and measure it


class FaultTestbed:
    def __init__(self, folder: Path, disk: sandbox.Disk, lab: Lab, model: FailingModel) -> None:
        self.disk, self.lab, self.model, self.clock = disk, lab, model, sandbox.SkewedClock(folder)
        self.state, self.log = disk.folder / "state", folder / "control.log"
        self._cluster = write_cluster(folder, _cluster(lab, model.url))
        self.ports = free_ports(2)
        self.url, self.inference_url = (f"http://127.0.0.1:{port}" for port in self.ports)
        token = secrets.token_urlsafe()
        self._env = {**os.environ, **self.clock.env, "SETPOINT_TOKEN": token}
        self.client, self._http = Client(self.url, token), httpx.Client(trust_env=False, timeout=TIMEOUT_S)
        self.control: subprocess.Popen[bytes] | None = None

    @property
    def serve(self) -> list[str]:
        """The arguments of `setpoint serve`, which are the same at every restart."""
        return ["serve", f"--file={self._cluster}", f"--port={self.ports[0]}", f"--inference-port={self.ports[1]}"]

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [*SETPOINT, *words, f"--state={self.state}"]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=2 * TIMEOUT_S)

    def launch(self) -> subprocess.Popen[bytes]:
        self.control = spawn("serve", [*SETPOINT, *self.serve, f"--state={self.state}"], self.log, self._env)
        return self.control

    def start(self) -> None:
        control = self.launch()
        until("the control plane is up", lambda: control.poll() is not None or self.health(self.url))
        if control.poll() is not None:
            raise InvariantError("recovery", f"serve ended: {last_line(self.log)}")

    def crash(self) -> None:
        if self.control:
            self.control.kill()
            self.control.wait()

    def health(self, url: str) -> dict[str, Any] | None:
        with contextlib.suppress(httpx.HTTPError):
            answer: dict[str, Any] = self._http.get(f"{url}/health").raise_for_status().json()
            return answer
        return None

    def is_whole(self) -> bool:
        front = self.health(self.inference_url)
        return bool(front and not front["missing_workers"] and self.knobs(AGENT) and self.health(self.url))

    def metric(self, name: str) -> float | None:
        """One of the gateway's metrics, summed over classes. None if the gateway does not answer."""
        with contextlib.suppress(httpx.HTTPError):
            text = self._http.get(f"{self.inference_url}/metrics").text
            return sum(map(float, re.findall(rf"^setpoint_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))
        return None

    def knobs(self, role: str) -> dict[str, Any]:
        """What the process itself says is in force."""
        with contextlib.suppress(wire.CallError):
            found: Any = wire.call(self.state / "run" / f"{role}.sock", "knobs", object)
            return found or {}
        return {}

    def processes(self) -> dict[str, list[psutil.Process]]:
        """Every descendant, by its role or else by its command line."""
        found, control = defaultdict(list), self.control.pid if self.control else None
        for process in sandbox.descendants(control):
            with contextlib.suppress(psutil.NoSuchProcess):
                line = " ".join(process.cmdline())
                named = re.search(r"--control=\S*/(\S+)\.sock", line)
                found[CONTROL if process.pid == control else named[1] if named else line].append(process)
        return dict(found)

    def process(self, role: str) -> psutil.Process:
        return until(f"{role} runs", lambda: self.processes().get(role))[0]

    def kill_all(self) -> None:
        self.crash()
        for process in sandbox.descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        until("every process has ended", lambda: not sandbox.descendants())


@contextlib.contextmanager
def started(logs: Path | None) -> Iterator[FaultTestbed]:
    """Every process's log is copied to `logs` at the end."""
    if cause := unavailable():
        raise Failure(f"this benchmark needs a shaped test network: {cause}")
    enter_user_namespace()
    say("starting a prefill and a decode worker", stderr=True)
    sandbox.become_subreaper()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="setpoint-")))
        disk = stack.enter_context(contextlib.closing(sandbox.Disk(folder / "disk")))
        model = stack.enter_context(contextlib.closing(FailingModel()))
        testbed = FaultTestbed(folder, disk, stack.enter_context(Lab(CAPACITY_BIT_S)), model)
        if logs:
            logs.mkdir(parents=True, exist_ok=True)
            stack.callback(lambda: [shutil.copy(log, logs) for log in (testbed.log, *testbed.state.glob("logs/*"))])
        stack.callback(testbed.kill_all)
        await_healthy("serve", testbed.launch(), testbed.log, testbed.ports[0], _FIRST_START_S)
        yield testbed


def _cluster(lab: Lab, endpoint: str) -> dict[str, object]:
    """The device tiers are too small for all the prompts, so that their KV keeps coming back from the disk."""
    worker = {"device": "cpu", "threads": 1, "deviceTier": "4MiB", "maxHostTier": "0B", "maxDiskTier": "16MiB"}
    sender, receiver = lab.sender, lab.receiver
    return {
        "workers": [
            {"name": "p0", "role": "prefill", "netns": sender.netns, **worker},
            {
                "name": "d0",
                "role": "decode",
                "netns": receiver.netns,
                "kvAddress": f"{receiver.address}:7100",
                **worker,
            },
        ],
        "links": [
            {"name": "kv", "interface": sender.interface, "netns": sender.netns, "capacity": f"{CAPACITY_BIT_S}bit/s"}
        ],
        "planner": {"endpoint": endpoint, "model": "failing"},
        "pin": {"weights": "int8", "kv_format": "full", "wire_kv_format": "full", "disk_tier_bytes": "16MiB"},
    }
