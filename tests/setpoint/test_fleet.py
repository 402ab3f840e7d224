import signal
import subprocess
import sys

import pytest

from enforcers.config import GATEWAY
from intent.cluster.schema import Cluster
from setpoint.processes.child import Child
from setpoint.processes.cleanup import sweep
from setpoint.processes.fleet import Fleet
from setpoint.processes.launches import Front, Launches
from setpoint.serve import stop_on_signals
from tests.support.waiting import eventually

# Asked to stop, it first interrupts the process that asked.
IMPATIENT = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: (os.kill(os.getppid(), signal.SIGTERM), time.sleep(0.2), os._exit(0)))
print("ready", flush=True)
time.sleep(60)
"""


def test_an_interrupt_while_the_fleet_stops_leaves_no_process(tmp_path):
    fleet = Fleet(Cluster(workers=()), tmp_path, "127.0.0.1", 0)
    for name, code in {GATEWAY: IMPATIENT, "worker": "import time; time.sleep(60)"}.items():
        fleet.children[name] = Child(
            name, [sys.executable, "-c", code], {}, [], tmp_path / f"{name}.pid", tmp_path / name
        )
        fleet.children[name].start()
    eventually(fleet.children[GATEWAY].log.read_text)
    with pytest.raises(KeyboardInterrupt), stop_on_signals():
        fleet.stop()
    assert [child.alive for child in fleet.children.values()] == [False, False]


def test_after_the_first_signal_no_other_interrupts_and_a_new_process_can_still_be_ended():
    with stop_on_signals():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM), signal.raise_signal(signal.SIGINT)
        late = subprocess.Popen(["sleep", "10"])
        late.terminate()
        assert late.wait() == -signal.SIGTERM


def test_an_external_workers_key_is_among_the_secrets_that_decide_an_adoption(tmp_path, monkeypatch):
    worker = {"name": "old", "engine": "vllm", "url": "http://127.0.0.1:1", "apiKeyEnv": "OLD_KEY"}
    monkeypatch.setenv("OLD_KEY", "rotated")
    launches = Launches(Cluster.model_validate({"workers": [worker]}), tmp_path)
    gateway = launches.gateway("model", Front("127.0.0.1", 0, None, None), "planner")
    sweep(tmp_path)
    assert gateway.env["OLD_KEY"] == "rotated" and "rotated" not in " ".join(gateway.argv)
