"""A real `setpoint serve`, as a process of its own on free loopback ports."""

import os
import subprocess
import sys

import httpx
import psutil

from setpoint.processes.machine import free_ports
from tests.support.waiting import eventually

TOKEN = "test-token"
NO_WORKERS = "apiVersion: setpoint/v1\nkind: Cluster\nspec:\n  workers: []\n"


def answers(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False, verify=False).status_code == 200
    except httpx.HTTPError:
        return False


class Server:
    """`log` holds what it printed."""

    def __init__(self, folder, cluster=NO_WORKERS, flags=(), env=None, trust=None):
        self.cluster_file, self.log, self.state = folder / "cluster.yaml", folder / "serve.log", folder / "state"
        self.cluster_file.write_text(cluster)
        self.port, self.inference_port = free_ports(2)
        scheme = "https" if trust else "http"
        self.url, self.inference_url = (f"{scheme}://127.0.0.1:{port}" for port in (self.port, self.inference_port))
        self.command = [sys.executable, "-P", "-m", "setpoint", "serve", "-f", str(self.cluster_file), *flags]
        self.command += [f"--state={self.state}", f"--port={self.port}", f"--inference-port={self.inference_port}"]
        self.env = {**os.environ, "SETPOINT_TOKEN": TOKEN, **(env or {})}
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, trust_env=False, verify=trust or False, timeout=60)
        self._seen = set()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log)
        eventually(lambda: self.process.poll() is not None or answers(self.url), within_s=500)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def restart(self):
        self.process.terminate()
        assert self.process.wait(60) == 0
        self.start()

    def logs(self):
        """Of the control plane and of every process that it started."""
        return "".join(path.read_text() for path in (self.log, *(self.state / "logs").iterdir()))

    def children(self):
        children = psutil.Process(self.process.pid).children()
        self._seen |= set(children)
        return children

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait(60)
        for child in self._seen:
            if child.is_running():
                child.kill()


def document(name, spec="{objectives: [request_rate <= 5/s]}"):
    return f"apiVersion: setpoint/v1\nkind: Intent\nmetadata: {{name: {name}}}\nspec: {spec}\n"


def external_cluster(worker):
    return f"apiVersion: setpoint/v1\nkind: Cluster\nspec:\n  model: nobody/no-such-model\n  workers: [{worker}]\n"
