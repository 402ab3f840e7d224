"""The processes that serve: started, adopted from an earlier control plane, restarted when they die, and stopped."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import psutil

from engine.ipc import wire
from engine.process import logs
from setpoint.processes import cleanup
from setpoint.processes.hang_detection import Pulse, Vitals
from setpoint.processes.running import end, is_running, survivors

MAX_BACKOFF_S = 30
STEADY_S = 20  # a process that has answered for this long starts its back-off afresh
PULSE_S = 1.0
_ANSWER_S = 2.0


@dataclass
class Child:
    """One process. It outlives a control plane that is killed; `record` tells the next one how it was started."""

    name: str
    argv: Sequence[str]
    env: Mapping[str, str]
    sockets: Sequence[Path]  # the control socket first, which `argv` names
    record: Path
    log: Path
    restarts: int = 0  # since it was last steady
    _process: psutil.Process | None = None
    _vitals: Vitals = field(default_factory=Vitals)
    _felt_at: float = 0.0
    _answers_since: float | None = None
    _hang: str | None = None
    _due_at: float | None = None

    def start(self) -> None:
        """A survivor is adopted if the same release started it with the same arguments and secrets."""
        found = survivors(self.record.parent).get(self.record.stem, [])
        digest = hashlib.sha256(json.dumps([release(), self.env], sort_keys=True).encode()).hexdigest()
        launch = cleanup.Launch(list(self.argv), digest)
        is_same = cleanup.launch_in(self.record) == launch
        if is_same and len(found) == 1:
            self._process = found[0]
            return
        end(found)
        if not is_same:
            cleanup.give_back(self.record)
            cleanup.note(self.record, launch)
        self._spawn()

    def _spawn(self) -> None:
        """It needs no room on the disk."""
        for socket in filter(Path.is_socket, self.sockets):
            socket.unlink(missing_ok=True)
        self.log.parent.mkdir(exist_ok=True)  # an operator may have deleted it to make room
        env = {**os.environ, **self.env, logs.FILE_VARIABLE: str(self.log)}
        # The mask is inherited, so Ctrl-C and a closed terminal reach only the control plane, which stops in order.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
        try:
            with self.log.open("ab") as log:
                self._process = psutil.Popen(self.argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._vitals, self._answers_since, self._hang = Vitals(), None, None

    @property
    def alive(self) -> bool:
        return self._process is not None and is_running(self._process)

    @property
    def status(self) -> int | None:
        """How it ended: negative for a signal. Only a parent is told, so it is None for one that was adopted."""
        return self._process.poll() if isinstance(self._process, psutil.Popen) else None

    def last_words(self) -> str:
        if (status := self.status) and status < 0:
            return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
        return logs.last_line(self.log) or "it wrote nothing"

    def examine(self) -> None:
        """Kill it if it hangs. Call it often."""
        if self._process and time.monotonic() - self._felt_at >= PULSE_S:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._feel(self._process)

    def revive(self) -> str | None:
        """Restart one that has ended, and say so: the first time at once, then after twice as long each time."""
        now = time.monotonic()
        if self._due_at is None:
            self._due_at = now + min(2 ** (self.restarts - 1), MAX_BACKOFF_S) if self.restarts else now
        if now < self._due_at:
            return None
        self._due_at, self.restarts = None, self.restarts + 1
        fate = f"{self._hang}, so it was killed and restarted" if self._hang else None
        fate = fate or f"had ended and was restarted; last heard: {self.last_words()[:200]}"
        try:
            self._spawn()
        except OSError as error:
            return f"{self.name} has ended and could not be restarted: {error.strerror}; it will be tried again"
        return f"{self.name} {fate}"

    def _feel(self, process: psutil.Process) -> None:
        logs.trim(self.log)  # of what a library writes past the logging module
        answers, now = self._answers(), time.monotonic()
        self._felt_at, self._answers_since = now, (self._answers_since or now) if answers else None
        if self._answers_since and now - self._answers_since >= STEADY_S:
            self.restarts = 0
        stopped, times = process.status() == psutil.STATUS_STOPPED, process.cpu_times()
        if hang := self._vitals.hang(Pulse(now, answers, stopped, times.user + times.system)):
            self._hang = hang
            process.kill()

    def _answers(self) -> bool | None:
        if not self.sockets:
            return None
        try:
            wire.call(self.sockets[0], "knobs", object, _ANSWER_S)
        except wire.CallError:
            return False if self._vitals.has_listened or self.sockets[0].is_socket() else None
        return True

    @staticmethod
    def stop(children: Sequence["Child"]) -> None:
        started = [child for child in children if child._process]
        end([child._process for child in started if child._process])
        for child in started:
            if cleanup.give_back(child.record):
                cleanup.unlink(child.record)


def release() -> str:
    try:
        return metadata.version("setpoint")
    except metadata.PackageNotFoundError:
        return ""
