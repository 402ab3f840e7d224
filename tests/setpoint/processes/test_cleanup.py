import json
import signal
import subprocess
import sys

import pytest

from setpoint.processes import cleanup
from setpoint.processes.run_folder import socket_folder, used_socket_folder
from tests.support.processes import running_in


@pytest.mark.parametrize("marker", [".placed", cleanup.MEMORY_SUFFIX])
@pytest.mark.parametrize("wrapper", [[], [sys.executable, "-P", "-m", "former.wrapper", "some-netns"]])
def test_what_a_process_of_an_earlier_release_held_is_released_whatever_its_module_was_called(
    child_of, tmp_path, monkeypatch, marker, wrapper
):
    former = child_of("former.module", "--cluster-id=7")
    former.record.write_text(json.dumps({"argv": [*wrapper, *former.argv], "digest": "former"}))
    former.record.with_suffix(marker).touch()
    monkeypatch.setitem(cleanup._RELEASERS, marker, ("releaser", "is still held"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert cleanup.sweep(tmp_path).problems == []
    assert (tmp_path / "released").read_text() == f"--control={former.sockets[0]} --cluster-id=7 --release"


def test_a_sweep_takes_the_planners_engine_and_spares_what_only_looks_alike(make, tmp_path):
    (planner := tmp_path / "planner").mkdir(), (other := tmp_path / "other").mkdir()
    ours, planners, others = make(), make(state=planner), make(state=other)
    folders = [socket_folder(tmp_path), socket_folder(planner)]
    ours.record.unlink()
    running_in(planner)[0].send_signal(signal.SIGSTOP)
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
