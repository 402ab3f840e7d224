"""A disk, a clock and a family of processes of the benchmark's own, so that no fault reaches the machine."""

import contextlib
import ctypes
import errno
import os
import shlex
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

from enforcers.link.kernel import netns
from setpoint.terminal.output import Failure

DISK_BYTES = 192 * 2**20
_CLONE_NEWNS = 0x20000
_MS_REC_PRIVATE = 0x4000 | 0x40000
_MNT_DETACH = 2
_PR_SET_CHILD_SUBREAPER = 36


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise Failure(f"the benchmark needs {function}, and the kernel says: {os.strerror(ctypes.get_errno())}")


class Disk:
    """A small tmpfs in a new mount namespace: only this thread, and what it starts from now on, can see it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        netns.unshare(_CLONE_NEWNS)
        _call("mount", b"none", b"/", None, ctypes.c_ulong(_MS_REC_PRIVATE), None)
        _call("mount", b"tmpfs", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(0), b"size=%d,mode=0700" % DISK_BYTES)

    def close(self) -> None:
        _call("umount2", os.fsencode(self.folder), _MNT_DETACH)

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        filler = self.folder / "filler"
        try:
            with filler.open("wb", buffering=0) as file:
                try:
                    for _ in range(DISK_BYTES // 2**20 + 2):
                        file.write(bytes(2**20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            yield
        finally:
            filler.unlink()


class SkewedClock:
    """The wall clock of the processes that are started with `env`."""

    def __init__(self, folder: Path) -> None:
        library, self._file = folder / "skew.so", folder / "skew"
        self._file.write_bytes(bytes(8))
        build = ["-shared", "-fPIC", "-O2", str(Path(__file__).with_name("skew.c")), "-o", str(library), "-ldl"]
        done = subprocess.run([*shlex.split(os.environ.get("CC") or "cc"), *build], capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"the C compiler failed on the benchmark's clock: {done.stderr.strip()[-200:]}")
        preloaded = f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()
        self.env = {"LD_PRELOAD": preloaded, "SETPOINT_SKEW": str(self._file)}

    def skew(self, seconds: int) -> None:
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", seconds))


def become_subreaper() -> None:
    """Makes this process a subreaper: orphans stay among its descendants, where the checks can find them."""
    _call("prctl", _PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def descendants(unreaped: int | None = None) -> list[psutil.Process]:
    """The running descendants. It reaps dead orphans, except `unreaped`, whose exit status is still wanted."""
    running = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
            if process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
            elif process.pid != unreaped:
                os.waitpid(process.pid, os.WNOHANG)
    return running
