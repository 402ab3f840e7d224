import sys

import pytest

from enforcers.config import GATEWAY
from intent.cluster import Cluster
from setpoint.fleet import Fleet
from setpoint.processes import Child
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
