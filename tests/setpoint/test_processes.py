"""Real processes that stand in for a gateway or a worker: they start in milliseconds."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from engine.process import logs
from setpoint.processes import child as processes
from setpoint.processes import cleanup
from setpoint.processes.child import Child
from setpoint.processes.run_folder import socket_folder, used_socket_folder
from setpoint.processes.running import is_running, survivors
from setpoint.processes.supervisor import Supervisor
from tests.support.waiting import eventually

MODULES = {"sleeper": "import time; time.sleep(300)", "refuser": "raise SystemExit('no such device')"}


@pytest.fixture
def make(tmp_path):
    """Each call gives what a new control plane would hold."""
    for name, code in MODULES.items():
        (tmp_path / f"{name}.py").write_text(code)
    made = []

    def make(module="sleeper", *options, state=tmp_path, secret="a"):
        control = socket_folder(state) / "w.sock"
        argv = [sys.executable, "-P", "-m", module, f"--control={control}", *options]
        env = {"PYTHONPATH": str(tmp_path), "SECRET": secret}
        made.append(Child("w", argv, env, [control], control.with_suffix(".launch"), tmp_path / "w.log"))
        made[-1].start()
        if module == "sleeper":
            running(state)
        return made[-1]

    yield make
    Child.stop(made)
    cleanup.sweep_all(tmp_path)


def running(state):
    return eventually(lambda: survivors(socket_folder(state)).get("w"))


@pytest.fixture
def supervisor():
    yield (supervisor := Supervisor())
    supervisor.stop()


def test_a_survivor_is_adopted_whatever_the_clock_has_done(make, tmp_path, monkeypatch):
    make()
    before = running(tmp_path)
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: 1.0)  # it moves when the clock is set
    assert make().alive
    assert running(tmp_path) == before


@pytest.mark.parametrize("change", ["arguments", "secret", "release", "record"])
def test_a_survivor_that_may_differ_is_replaced_and_never_doubled(make, tmp_path, monkeypatch, change):
    first = make()
    if change == "release":
        monkeypatch.setattr(processes, "release", lambda: "999")
    if change == "record":
        first.record.write_text('{"argv": ["pyt')
    second = make("sleeper", *["--more"] * (change == "arguments"), secret="b" if change == "secret" else "a")
    assert (first.alive, second.alive, len(running(tmp_path))) == (False, True, 1)


def test_each_restart_waits_twice_as_long_up_to_a_limit(make, monkeypatch):
    child, clock, waits = make("refuser"), SimpleNamespace(now=1000), []
    monkeypatch.setattr(processes, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for _ in range(8):
        eventually(lambda: not child.alive)
        died_at = clock.now
        while not (news := child.revive()):
            clock.now += 1
        waits.append(clock.now - died_at)
    assert waits == [0, 1, 2, 4, 8, 16, 30, 30]
    assert "no such device" in news


def test_a_process_is_restarted_also_after_the_folder_of_logs_was_deleted(make, tmp_path):
    child = make()
    child.log = tmp_path / "deleted" / "w.log"
    running(tmp_path)[0].kill()
    eventually(lambda: not child.alive)
    assert "was restarted" in child.revive() and child.alive


def test_a_stopped_process_is_killed_and_restarted(make, tmp_path, supervisor, monkeypatch):
    monkeypatch.setattr("setpoint.processes.hang_detection.STOPPED_S", 0.5)
    child, news = make(), []
    (first,) = running(tmp_path)
    first.suspend()
    supervisor.watch([child], news.append)
    eventually(lambda: news)
    assert news == ["w was stopped for 0.5 s, so it was killed and restarted"]
    assert not is_running(first) and child.alive


def test_during_a_start_a_refusal_is_final_and_a_kill_is_not(make, tmp_path, supervisor):
    child, news = make(), []
    supervisor.watch([child], news.append)
    running(tmp_path)[0].kill()
    eventually(lambda: news)
    assert "signal 9" in news[0] and supervisor.failure is None
    (other := tmp_path / "other").mkdir()
    supervisor.watch([make("refuser", state=other)], news.append)
    assert "w did not start: no such device" in eventually(lambda: supervisor.failure)
    assert len(news) == 1


def test_a_log_is_bounded_also_when_its_process_writes_past_the_logging_module(make, monkeypatch):
    monkeypatch.setattr(logs, "MAX_FILE_BYTES", 100)
    child = make()
    child.log.write_text("x" * 101)
    child.examine()
    assert (child.log.read_text(), child.log.with_suffix(".old").read_text()) == ("", "x" * 101)


def test_a_process_bounds_its_own_log_with_no_control_plane(tmp_path):
    code = "from engine import logs; import logging; logs.MAX_FILE_BYTES = 1000; logs.configure('w')\n"
    code += "for line in range(500): logging.warning('line %d', line)"
    with (log := tmp_path / "w.log").open("ab") as file, pytest.MonkeyPatch.context() as patch:
        patch.setenv(logs.FILE_VARIABLE, str(log))
        subprocess.run([sys.executable, "-c", code], stderr=file, check=True)
    kept = log.with_suffix(".old").read_text() + log.read_text()
    numbers = [int(line.split()[-1]) for line in kept.splitlines()]
    assert len(kept) < 2200 and numbers == list(range(numbers[0], 500))


def test_a_sweep_takes_the_planners_engine_and_spares_what_only_looks_alike(make, tmp_path):
    (planner := tmp_path / "planner").mkdir(), (other := tmp_path / "other").mkdir()
    ours, planners, others = make(), make(state=planner), make(state=other)
    folders = [socket_folder(tmp_path), socket_folder(planner)]
    ours.record.unlink()
    running(planner)[0].send_signal(signal.SIGSTOP)
    with subprocess.Popen([sys.executable, "-c", "input()", *ours.argv[1:]], stdin=subprocess.PIPE) as onlooker:
        assert cleanup.sweep_all(tmp_path).processes == ["w", "planner/w"]
        assert (ours.alive, planners.alive, others.alive, onlooker.poll()) == (False, False, True, None)
        onlooker.kill()
    assert not any(folder.exists() for folder in folders)


def test_a_deep_state_has_one_socket_folder_by_any_name_and_a_copy_has_its_own(tmp_path, monkeypatch):
    (deep := tmp_path / ("d" * 60)).mkdir(), (copy := tmp_path / ("c" * 60)).mkdir()
    (tmp_path / "alias").symlink_to(deep)
    folder = socket_folder(deep)
    monkeypatch.setattr("tempfile.tempdir", "/var/tmp")
    assert used_socket_folder(tmp_path / "alias") == socket_folder(tmp_path / "alias") == folder
    monkeypatch.undo()
    (copy / "run").symlink_to(folder)
    assert used_socket_folder(copy) is None and socket_folder(copy) != folder
    cleanup.sweep(deep), cleanup.sweep(copy)
