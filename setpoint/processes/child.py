"""One serving process: how it is started, adopted from an earlier control plane, probed, restarted and stopped."""

import contextlib
import functools
import hashlib
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import psutil

from engine.ipc import handover, wire
from engine.process import logs
from setpoint.processes import cleanup
from setpoint.processes.hang_detection import HangDetector, Probe
from setpoint.processes.running import end, find_running, is_running

MAX_BACKOFF_S = 30
STEADY_S = 20  # a process that has answered for this long starts its back-off afresh
PROBE_S = 1.0
_ANSWER_S = 2.0
_CHILD_CODE = ("engine", "enforcers", "setpoint/processes")


@dataclass
class Child:
    """One process. It outlives a control plane that is killed; `record` tells the next one how it was started."""

    name: str
    argv: Sequence[str]
    env: Mapping[str, str]
    sockets: Sequence[Path]  # the control socket first, which `argv` names
    record: Path
    log: Path
    listener: Callable[[], socket.socket] | None = None  # gives the socket that the process inherits
    restarts: int = 0  # since it was last steady
    _process: psutil.Process | None = None
    _detector: HangDetector = field(default_factory=HangDetector)
    _probed_at: float = 0.0
    _answers_since: float | None = None
    _hang: str | None = None
    _due_at: float | None = None

    @property
    def launch(self) -> cleanup.LaunchRecord:
        digest = hashlib.sha256(json.dumps([code_digest(), self.env], sort_keys=True).encode()).hexdigest()
        return cleanup.LaunchRecord(list(self.argv), digest)

    def start(self) -> None:
        """Adopt a process that runs already with the same code, arguments and secrets. Replace any other."""
        found = find_running(self.record.parent).get(self.record.stem, [])
        is_same = cleanup.read_record(self.record) == self.launch
        if is_same and len(found) == 1:
            self._process = found[0]
            return
        end(found)
        if not is_same:
            cleanup.release_resources(self.record)
            cleanup.write_record(self.record, self.launch)
        self._spawn()

    def _spawn(self) -> None:
        """Works on a full disk too."""
        for path in filter(Path.is_socket, self.sockets):
            path.unlink(missing_ok=True)
        self.log.parent.mkdir(exist_ok=True)  # an operator may have deleted it to make room
        env = {**os.environ, **self.env, logs.FILE_VARIABLE: str(self.log)}
        inherited = [self.listener().fileno()] if self.listener else []
        if inherited:
            env[handover.FD_VARIABLE] = str(inherited[0])
        # The mask is inherited, so Ctrl-C and a closed terminal reach only the control plane, which stops in order.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
        try:
            with self.log.open("ab") as log:
                self._process = psutil.Popen(
                    self.argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, pass_fds=inherited
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._detector, self._answers_since, self._hang = HangDetector(), None, None

    @property
    def alive(self) -> bool:
        return self._process is not None and is_running(self._process)

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal. Only a parent learns it, so it is None for an adopted process."""
        return self._process.poll() if isinstance(self._process, psutil.Popen) else None

    def exit_reason(self) -> str:
        if (code := self.exit_code) and code < 0:
            return f"it was ended by signal {-code} ({signal.strsignal(-code)})"
        return logs.last_line(self.log) or "it wrote nothing"

    def kill_if_hung(self) -> None:
        """The liveness probe. Call it often."""
        if self._process and time.monotonic() - self._probed_at >= PROBE_S:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._probe(self._process)

    def restart(self) -> str | None:
        """Restart an ended process, with exponential back-off. Returns the event, or None while it is not due."""
        now = time.monotonic()
        if self._due_at is None:
            self._due_at = now + min(2 ** (self.restarts - 1), MAX_BACKOFF_S) if self.restarts else now
        if now < self._due_at:
            return None
        self._due_at, self.restarts = None, self.restarts + 1
        if self._hang:
            event = f"{self._hang}, so it was killed and restarted"
        else:
            event = f"had ended and was restarted; last heard: {self.exit_reason()[:200]}"
        try:
            self._spawn()
        except OSError as error:
            return (
                f"{self.name} has ended and could not be restarted: {error.strerror or error}; it will be tried again"
            )
        return f"{self.name} {event}"

    def _probe(self, process: psutil.Process) -> None:
        logs.trim(self.log)  # of what a library writes past the logging module
        answers, now = self._answers(), time.monotonic()
        self._probed_at, self._answers_since = now, (self._answers_since or now) if answers else None
        if self._answers_since and now - self._answers_since >= STEADY_S:
            self.restarts = 0
        stopped, times = process.status() == psutil.STATUS_STOPPED, process.cpu_times()
        if hang := self._detector.observe(Probe(now, answers, stopped, times.user + times.system)):
            self._hang = hang
            process.kill()

    def _answers(self) -> bool | None:
        try:
            wire.call(self.sockets[0], "knobs", object, _ANSWER_S)
        except wire.CallError:
            return False if self._detector.has_listened or self.sockets[0].is_socket() else None
        return True

    def stop(self) -> None:
        if self._process:
            end([self._process])
            if cleanup.release_resources(self.record):
                cleanup.unlink(self.record)


@functools.cache
def code_digest() -> str:
    """Of the source that child processes run. A checkout can be updated while its version number stays the same."""
    root, digest = Path(__file__).parents[2], hashlib.sha256(release().encode())
    for package in _CHILD_CODE:
        for path in sorted((root / package).rglob("*")):
            if path.suffix in (".py", ".c", ".h"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


def release() -> str:
    try:
        return metadata.version("setpoint")
    except metadata.PackageNotFoundError:
        return ""
