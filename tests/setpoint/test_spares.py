"""Real worker processes that come and go on one machine."""

import pytest

from engine.reports import Cursor
from intent.cluster.schema import Cluster
from setpoint.processes.fleet import Fleet, StartError
from setpoint.processes.machine import free_port
from setpoint.processes.run_folder import socket_folder
from setpoint.processes.running import survivors
from tests.support.waiting import eventually
from tests.support.workers import write_tiny_model


def fleet_in(state, model, **first):
    workers = [{"name": "a", "threads": 1, **first}, {"name": "b", "role": "spare", "threads": 1}]
    cluster = Cluster.model_validate({"model": str(model), "workers": workers, "replicas": {"both": {"max": 2}}})
    return Fleet(cluster, state, "127.0.0.1", free_port())


def workers_of(state):
    return {name: found for name, found in survivors(socket_folder(state)).items() if name != "gateway"}


def test_a_spare_runs_while_it_is_needed_and_the_next_fleet_starts_nothing_that_was_stopped(tmp_path):
    model = write_tiny_model(tmp_path)
    with pytest.raises(ZeroDivisionError), fleet_in(tmp_path, model) as fleet:
        site = fleet.start()
        assert (list(workers_of(tmp_path)), site.workers["b"].kv_address) == (["worker-a"], None)
        assert eventually(lambda: fleet.reports({"a", "b"}, Cursor()).infos.get("b")).kv_address
        eventually(lambda: "a" not in fleet.reports({"b"}, Cursor()).workers and "worker-a" not in workers_of(tmp_path))
        running, fleet._inherits = workers_of(tmp_path), True  # so that it leaves them, as a killed one would
        raise ZeroDivisionError
    with fleet_in(tmp_path, model) as fleet:
        fleet.start()
        assert (list(running), workers_of(tmp_path)) == (["worker-b"], running)
    assert workers_of(tmp_path) == {}


def test_a_movable_worker_that_cannot_start_fails_the_start_with_its_reason(tmp_path):
    fleet = fleet_in(tmp_path, write_tiny_model(tmp_path), deviceTier=1)
    with pytest.raises(StartError, match=r"worker/a did not start: .*holds no block of KV"), fleet:
        fleet.start()
