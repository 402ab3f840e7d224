"""Finds and ends the processes of one socket folder, whoever started them.

A process is known by the control socket on its own command line. A file of process ids could be missing after a crash
or on a full disk, and a start time moves with the clock.
"""

import contextlib
import signal
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import psutil

from engine.messages import DRAIN_S

STOP_GRACE_S = DRAIN_S + 10
_CONTROL = "--control="


def find_running(folder: Path) -> dict[str, list[psutil.Process]]:
    """The processes that serve from this socket folder, by the stem of their control socket."""
    found = defaultdict(list)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if options := options_of(process.cmdline()):
                control = Path(options[0].removeprefix(_CONTROL))
                if _serves(process, control.parent, folder):
                    found[control.stem].append(process)
    return dict(found)


def options_of(argv: Sequence[str]) -> Sequence[str]:
    """The options of `python -P -m MODULE --control=SOCKET ...`, whatever the module and any wrapper before it."""
    if list(argv[1:3]) == ["-P", "-m"]:
        for index in range(2, len(argv)):
            if argv[index - 2] == "-m" and argv[index].startswith(_CONTROL):
                return argv[index:]
    return []


def _serves(process: psutil.Process, named: Path, folder: Path) -> bool:
    """In a container, the same path is another folder."""
    if not (named.is_absolute() and named.samefile(folder) and process.uids().real == folder.stat().st_uid):
        return False
    try:
        return not psutil.LINUX or Path(f"/proc/{process.pid}/root{named}").samefile(folder)
    except PermissionError:  # it has capabilities that this process lacks
        return True


def end(processes: Sequence[psutil.Process]) -> None:
    """SIGTERM, a grace period, then SIGKILL. A suspended process is resumed, so that it can handle SIGTERM."""
    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                for number in signals:
                    process.send_signal(number)
        deadline = time.monotonic() + STOP_GRACE_S
        while (processes := list(filter(is_running, processes))) and time.monotonic() < deadline:
            time.sleep(0.02)


def is_running(process: psutil.Process) -> bool:
    if isinstance(process, psutil.Popen):
        return process.poll() is None
    try:
        # A process's first thread is a zombie before the others have let go of its ports.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
