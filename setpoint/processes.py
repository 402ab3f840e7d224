"""The processes that serve: started, adopted from an earlier control plane, restarted when they die, and stopped."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

STOP_GRACE_S = 15
MAX_BACKOFF_S = 30
MAX_LOG_BYTES = 8 * 2**20


@dataclass
class Child:
    """One process. It outlives a control plane that is killed, and `record` lets the next one find it."""

    name: str
    argv: Sequence[str]
    env: Mapping[str, str]
    sockets: Sequence[Path]
    record: Path
    log: Path
    _process: psutil.Process | None = None
    _restarts: list[float] = field(default_factory=list)

    def start(self) -> None:
        survivor, argv = recorded(self.record)
        if survivor and argv == list(self.argv):
            self._process = survivor
            return
        if survivor:
            end([survivor])
        self._spawn()

    def _spawn(self) -> None:
        for socket in self.sockets:
            socket.unlink(missing_ok=True)
        if self.log.exists() and self.log.stat().st_size > MAX_LOG_BYTES:
            self.log.replace(self.log.with_suffix(".old"))
        # The mask is inherited, so Ctrl-C and a closed terminal reach only the control plane, which stops in order.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
        try:
            with self.log.open("ab") as log:
                process = psutil.Popen(
                    self.argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={**os.environ, **self.env}
                )
            self._process = process
            self.record.write_text(json.dumps([process.pid, process.create_time(), list(self.argv)]))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @property
    def alive(self) -> bool:
        return self._process is not None and _is_running(self._process)

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it wrote nothing"

    def revive(self) -> bool:
        """Restart it if it has died, waiting twice as long after each restart in the last minutes."""
        now = time.monotonic()
        self._restarts = [at for at in self._restarts if now - at < 10 * MAX_BACKOFF_S]
        backoff_s = min(2 ** len(self._restarts), MAX_BACKOFF_S)
        if self.alive or (self._restarts and now - self._restarts[-1] < backoff_s):
            return False
        self._restarts.append(now)
        self._spawn()
        return True

    @staticmethod
    def stop(children: Sequence["Child"]) -> None:
        started = [child for child in children if child._process]
        end([child._process for child in started if child._process])
        for child in started:
            for path in (child.record, *child.sockets):
                path.unlink(missing_ok=True)


def recorded(record: Path) -> tuple[psutil.Process | None, list[str]]:
    """The process that a record names, if it still runs: its start time tells it from a reused id."""
    try:
        pid, created, argv = json.loads(record.read_text())
        process = psutil.Process(pid)
        return (process, argv) if abs(process.create_time() - created) < 2 and _is_running(process) else (None, [])
    except (OSError, ValueError, psutil.Error):
        return None, []


def end(processes: Sequence[psutil.Process]) -> None:
    """Ask, wait, then kill."""
    for signum in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signum)
        deadline = time.monotonic() + STOP_GRACE_S
        while (processes := [p for p in processes if _is_running(p)]) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_running(process: psutil.Process) -> bool:
    if isinstance(process, psutil.Popen):
        return process.poll() is None
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
