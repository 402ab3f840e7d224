import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from engine.process import logs
from setpoint.processes import child as processes
from tests.support.processes import running_in
from tests.support.waiting import eventually


def test_a_running_process_is_adopted_whatever_the_clock_has_done(make, tmp_path, monkeypatch):
    make()
    before = running_in(tmp_path)
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: 1.0)  # it moves when the clock is set
    assert make().alive
    assert running_in(tmp_path) == before


@pytest.mark.parametrize("change", ["arguments", "secret", "code", "record"])
def test_a_running_process_that_may_differ_is_replaced_and_never_doubled(make, tmp_path, monkeypatch, change):
    first = make()
    if change == "code":
        monkeypatch.setattr(processes, "code_digest", lambda: "999")
    if change == "record":
        first.record.write_text('{"argv": ["pyt')
    second = make("sleeper", *["--more"] * (change == "arguments"), secret="b" if change == "secret" else "a")
    assert (first.alive, second.alive, len(running_in(tmp_path))) == (False, True, 1)


def test_the_digest_of_the_code_follows_the_source_of_child_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "__file__", str(tmp_path / "setpoint/processes/child.py"))
    (tmp_path / "engine").mkdir()
    digests = []
    for name, text in [("core.py", "1"), ("core.pyc", "compiled"), ("core.py", "2")]:
        (tmp_path / "engine" / name).write_text(text)
        digests.append(processes.code_digest.__wrapped__())
    assert digests[0] == digests[1] != digests[2]


def test_each_restart_waits_twice_as_long_up_to_a_limit(make, monkeypatch):
    child, clock, waits = make("refuser"), SimpleNamespace(now=1000), []
    monkeypatch.setattr(processes, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for _ in range(8):
        eventually(lambda: not child.alive)
        died_at = clock.now
        while not (event := child.restart()):
            clock.now += 1
        waits.append(clock.now - died_at)
    assert waits == [0, 1, 2, 4, 8, 16, 30, 30]
    assert "no such device" in event


def test_a_process_is_restarted_also_after_the_folder_of_logs_was_deleted(make, tmp_path):
    child = make()
    child.log = tmp_path / "deleted" / "w.log"
    running_in(tmp_path)[0].kill()
    eventually(lambda: not child.alive)
    assert "was restarted" in child.restart() and child.alive


def test_a_log_is_bounded_also_when_its_process_writes_past_the_logging_module(make, monkeypatch):
    monkeypatch.setattr(logs, "MAX_FILE_BYTES", 100)
    child = make()
    child.log.write_text("x" * 101)
    child.kill_if_hung()
    assert (child.log.read_text(), child.log.with_suffix(".old").read_text()) == ("", "x" * 101)


def test_a_process_bounds_its_own_log_with_no_control_plane(tmp_path):
    code = "from engine.process import logs; import logging; logs.MAX_FILE_BYTES = 1000; logs.configure('w')\n"
    code += "for line in range(500): logging.warning('line %d', line)"
    with (log := tmp_path / "w.log").open("ab") as file, pytest.MonkeyPatch.context() as patch:
        patch.setenv(logs.FILE_VARIABLE, str(log))
        subprocess.run([sys.executable, "-c", code], stderr=file, check=True)
    kept = log.with_suffix(".old").read_text() + log.read_text()
    numbers = [int(line.split()[-1]) for line in kept.splitlines()]
    assert len(kept) < 2200 and numbers == list(range(numbers[0], 500))
