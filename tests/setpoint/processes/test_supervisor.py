import itertools
import time

import pytest

from setpoint.processes import supervisor as module
from setpoint.processes.running import is_running
from setpoint.processes.supervisor import Supervisor
from tests.support.processes import running_in
from tests.support.waiting import eventually


@pytest.fixture
def events():
    return []


@pytest.fixture
def supervisor(child_of, events, monkeypatch):
    monkeypatch.setattr(module, "CHECK_S", 0.01)
    supervisor = Supervisor(events.append)
    yield supervisor
    supervisor.stop()


def status_of(supervisor, child, holds):
    return eventually(lambda: supervisor.reconcile([child])[child.name], holds)


def test_what_is_wanted_runs_and_what_is_no_longer_wanted_stops(supervisor, child_of, tmp_path):
    supervisor.reconcile([child_of(name="a"), child_of(name="b")])
    (a,), (b,) = running_in(tmp_path, "a"), running_in(tmp_path, "b")
    assert list(supervisor.reconcile([child_of(name="b"), child_of(name="c")])) == ["b", "c"]
    eventually(lambda: not is_running(a))
    assert running_in(tmp_path, "c") and running_in(tmp_path, "b") == [b]


@pytest.mark.parametrize(("options", "secret"), [(["--more"], "a"), ([], "b")])
def test_a_changed_process_counts_as_started_only_once_the_old_one_has_ended(
    supervisor, child_of, tmp_path, options, secret
):
    status_of(supervisor, child_of(), lambda status: status.started)
    (old,) = running_in(tmp_path)
    status_of(supervisor, new := child_of("sleeper", *options, secret=secret), lambda status: status.started)
    assert not is_running(old) and new.alive and len(running_in(tmp_path)) == 1


def test_a_detached_process_runs_on_and_is_adopted_and_then_stopped(supervisor, child_of, tmp_path):
    earlier = Supervisor(print)
    earlier.reconcile([child_of()])
    (process,) = running_in(tmp_path)
    earlier.detach()
    status_of(supervisor, child_of(), lambda status: status.started)
    assert running_in(tmp_path) == [process]
    supervisor.stop()
    assert not is_running(process)


def test_one_process_can_be_stopped_first_and_nothing_starts_after_a_stop(supervisor, child_of):
    worker, gateway, alive = child_of(name="worker"), child_of(name="gateway"), []
    eventually(lambda: all(status.started for status in supervisor.reconcile([worker, gateway]).values()))
    stop = gateway.stop
    gateway.stop = lambda: (stop(), time.sleep(0.1), alive.append(worker.alive))
    supervisor.stop(first=["gateway"])
    assert alive == [True] and not worker.alive
    supervisor.reconcile([worker])
    time.sleep(0.1)
    assert not worker.alive


def test_a_suspended_process_is_killed_and_restarted(supervisor, make, events, tmp_path, monkeypatch):
    monkeypatch.setattr("setpoint.processes.hang_detection.STOPPED_S", 0.5)
    child = make()
    (first,) = running_in(tmp_path)
    first.suspend()
    supervisor.reconcile([child])
    assert eventually(lambda: events) == ["w was stopped for 0.5 s, so it was killed and restarted"]
    assert not is_running(first) and child.alive


def test_while_a_cluster_starts_a_killed_process_is_restarted(supervisor, child_of, events, tmp_path):
    supervisor.fail_fast, child = True, child_of()
    supervisor.reconcile([child])
    running_in(tmp_path)[0].kill()
    assert "signal 9" in eventually(lambda: events)[0]
    assert supervisor.reconcile([child])["w"].failure is None


def test_a_process_that_gives_up_is_restarted_only_once_the_cluster_has_started(supervisor, child_of, events):
    supervisor.fail_fast = True
    assert status_of(supervisor, child_of("refuser"), lambda status: status.failure).failure == "no such device"
    time.sleep(0.1)
    assert events == []
    supervisor.fail_fast = False
    assert "no such device" in eventually(lambda: events)[0]


def test_a_start_that_raises_is_tried_again_with_back_off(supervisor, child_of, monkeypatch):
    child, tried_at = child_of(), []

    def start():
        tried_at.append(time.monotonic())
        if len(tried_at) < 5:
            raise OSError("no room")
        type(child).start(child)

    child.start = start
    monkeypatch.setattr(module.wire, "listens", lambda socket: True)
    assert status_of(supervisor, child, lambda status: status.problem).problem == "it cannot be started: no room"
    assert status_of(supervisor, child, lambda status: status.listening).problem is None
    waits = [later - earlier for earlier, later in itertools.pairwise(tried_at)]
    assert all(wait >= least for wait, least in zip(waits, [0.02, 0.04, 0.08, 0.16], strict=True))


def test_one_check_that_raises_does_not_leave_a_running_process_absent(supervisor, child_of, monkeypatch):
    child, checks = child_of(), []

    def kill_if_hung():
        checks.append(True)
        if len(checks) == 2:
            raise OSError("no room")

    child.kill_if_hung = kill_if_hung
    monkeypatch.setattr(module.wire, "listens", lambda socket: True)
    supervisor.reconcile([child])
    eventually(lambda: len(checks) > 2)
    assert status_of(supervisor, child, lambda status: status.listening).problem is None
