"""A real `setpoint serve`, as a process of its own on free loopback ports."""

import os
import subprocess
import sys
import time

import httpx
import psutil

from setpoint.advisor import free_port

TOKEN = "test-token"
NO_WORKERS = "apiVersion: setpoint/v1\nkind: Cluster\nspec:\n  workers: []\n"


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


def answers(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx.HTTPError:
        return False


class Server:
    def __init__(self, folder, cluster=NO_WORKERS):
        (folder / "cluster.yaml").write_text(cluster)
        self.state, self.port, self.inference_port = folder / "state", free_port(), free_port()
        self.url, self.inference_url = (f"http://127.0.0.1:{port}" for port in (self.port, self.inference_port))
        self.command = [sys.executable, "-P", "-m", "setpoint", "serve", "-f", str(folder / "cluster.yaml")]
        self.command += [f"--state={self.state}", f"--port={self.port}", f"--inference-port={self.inference_port}"]
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False)
        self._seen = set()

    def start(self):
        self.process = subprocess.Popen(self.command, env={**os.environ, "SETPOINT_TOKEN": TOKEN})
        eventually(lambda: self.process.poll() is not None or answers(self.url), 500)
        assert self.process.poll() is None
        return self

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
