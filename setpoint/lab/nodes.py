"""Ray nodes at the ends of a lab. They have no route out of it, and Ray's dashboard and usage statistics are off."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from setpoint.lab.end import End
from setpoint.lab.network import Lab
from setpoint.processes.namespaces import in_netns
from setpoint.processes.running import is_running

PORT = 6379
START_S = 180
_LEAST_OBJECT_STORE_BYTES = 80 * 2**20
_STARTED = "Ray runtime started"


def environment(head: End, folder: Path) -> dict[str, str]:
    """For the nodes, and for whatever joins their cluster. `folder` needs a short path, for Ray's sockets."""
    return {
        "RAY_ADDRESS": f"{head.address}:{PORT}",
        "RAY_TMPDIR": str(folder),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "SETPOINT_STATE": str(folder / "state"),
    }


class LabNode:
    """The node at RAY_ADDRESS is the head. `gpus` is only a number for Ray's scheduler; no device is needed."""

    def __init__(self, lab: Lab, end: End, env: Mapping[str, str], cpus: int, gpus: int = 0) -> None:
        self._lab, self.end, self._env = lab, end, env
        self._log = Path(env["RAY_TMPDIR"]) / f"node-{end.address}.log"
        self._arguments = [f"--node-ip-address={end.address}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        self._arguments += [f"--object-store-memory={_LEAST_OBJECT_STORE_BYTES}", "--include-log-monitor=false"]
        if env["RAY_ADDRESS"] == f"{end.address}:{PORT}":
            self._arguments += ["--head", f"--port={PORT}", "--include-dashboard=false", "--no-monitor"]
        else:
            self._arguments.append(f"--address={env['RAY_ADDRESS']}")
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._lab.plug(self.end)
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                in_netns(self.end.netns, [*command, *self._arguments]),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self._env, "PYTHONUNBUFFERED": "1"},
                process_group=0,  # so that Ctrl-C leaves the order of stopping to us
            )
        deadline = time.monotonic() + START_S
        while _STARTED not in (said := self._log.read_text(errors="replace")):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise OSError(f"Ray did not start on {self.end.address}: {said.strip()[-300:]}")
            time.sleep(0.2)

    def processes(self, module: str = "") -> list[psutil.Process]:
        """The processes in the node's namespace. With `module`, only those that run that Python module."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                inside = process.pid != os.getpid() and Path(f"/proc/{process.pid}/ns/net").samefile(self.end.netns)
                if inside and is_running(process) and (not module or module in process.cmdline()):
                    found.append(process)
        return found

    def power_off(self) -> None:
        """Like a power cut: the link goes down before the processes die, so no peer sees a connection close."""
        self._lab.unplug(self.end)
        while doomed := self.processes():
            for process in doomed:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        if self._process:
            self._process.wait()
