"""Real worker processes that come and go on one machine."""

import sys

import pytest

from enforcers.config import GATEWAY
from engine.reports import Cursor
from intent.cluster.schema import Cluster
from setpoint.processes.machine import free_port
from setpoint.processes.manager import ProcessManager, StartError
from setpoint.processes.run_folder import socket_folder
from setpoint.processes.running import find_running
from setpoint.serve import stop_on_signals
from tests.support.waiting import eventually
from tests.support.workers import write_tiny_model

# Asked to stop, it first interrupts the process that asked.
IMPATIENT = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: (os.kill(os.getppid(), signal.SIGTERM), time.sleep(0.2), os._exit(0)))
print("ready", flush=True)
time.sleep(60)
"""


def manager_in(state, model, **first):
    workers = [{"name": "a", "threads": 1, **first}, {"name": "b", "role": "spare", "threads": 1}]
    cluster = Cluster.model_validate({"model": str(model), "workers": workers, "replicas": {"both": {"max": 2}}})
    return ProcessManager(cluster, state, "127.0.0.1", free_port())


def workers_of(state):
    return {name: found for name, found in find_running(socket_folder(state)).items() if name != "gateway"}


def test_a_spare_runs_while_it_is_needed_and_the_next_manager_starts_nothing_that_was_stopped(tmp_path):
    model = write_tiny_model(tmp_path)
    with pytest.raises(ZeroDivisionError), manager_in(tmp_path, model) as processes:
        site = processes.start()
        assert (list(workers_of(tmp_path)), site.workers["b"].kv_address) == (["worker-a"], None)
        assert eventually(lambda: processes.reports({"a", "b"}, Cursor()).infos.get("b")).kv_address
        eventually(
            lambda: "a" not in processes.reports({"b"}, Cursor()).workers and "worker-a" not in workers_of(tmp_path)
        )
        running, processes._inherits = workers_of(tmp_path), True  # so that it leaves them, as a killed one would
        raise ZeroDivisionError
    with manager_in(tmp_path, model) as processes:
        processes.start()
        assert (list(running), workers_of(tmp_path)) == (["worker-b"], running)
    assert workers_of(tmp_path) == {}


def test_a_movable_worker_that_cannot_start_fails_the_start_with_its_reason(tmp_path):
    processes = manager_in(tmp_path, write_tiny_model(tmp_path), deviceTier=1)
    with pytest.raises(StartError, match=r"worker/a did not start: .*holds no block of KV"), processes:
        processes.start()


def test_an_interrupt_while_the_processes_stop_leaves_none(tmp_path, child_of):
    processes = ProcessManager(Cluster(workers=()), tmp_path, "127.0.0.1", 0)
    gateway, worker = child_of(name=GATEWAY), child_of()
    gateway.argv = [sys.executable, "-c", IMPATIENT]
    processes._supervisor.reconcile([gateway, worker])
    eventually(lambda: worker.alive and gateway.alive and gateway.log.read_text())
    with pytest.raises(KeyboardInterrupt), stop_on_signals():
        processes.stop()
    assert (gateway.alive, worker.alive) == (False, False)
