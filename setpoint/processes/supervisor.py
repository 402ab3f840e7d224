"""Makes the running processes match the wanted ones: starts or adopts them, restarts them, and stops the others.

Each process has a thread of its own, so that none waits for another, and the caller waits for none.
"""

import logging
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

from engine.ipc import wire
from setpoint.processes.child import MAX_BACKOFF_S, Child

CHECK_S = 0.25
_START_ATTEMPTS = 3  # for a process that something else kills, such as the kernel when memory is short
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProcessStatus:
    started: bool = False  # until then, a process that it replaces may still answer at its socket
    listening: bool = False
    problem: str | None = None  # why it is down, until it listens again
    failure: str | None = None  # the cause, if it could not be brought up in the first place


@dataclass
class _Watch:
    child: Child
    status: ProcessStatus = field(default_factory=ProcessStatus)
    has_listened: bool = False
    terminate: bool = False  # whether the process ends with the watch
    cancelled: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)  # an interrupted `Thread.join` cannot be repeated

    def cancel(self, terminate: bool) -> None:
        self.terminate |= terminate
        self.cancelled.set()


class Supervisor:
    """While `fail_fast` is set, a process that fails is reported and not restarted. A cluster starts that way."""

    def __init__(
        self, on_event: Callable[[str], None], before_start: Callable[[], None] = lambda: None, fail_fast: bool = False
    ) -> None:
        self.fail_fast = fail_fast
        self._on_event, self._before_start = on_event, before_start
        self._watches: dict[str, _Watch] = {}
        self._lock = threading.Lock()
        self._closed = False

    def reconcile(self, wanted: Iterable[Child]) -> dict[str, ProcessStatus]:
        """Returns the status of each wanted process, by name.

        Call it regularly. A process whose command has changed is stopped, and a later call starts its replacement.
        """
        children = {child.name: child for child in wanted}
        with self._lock:
            for name, watch in list(self._watches.items()):
                if watch.done.is_set():
                    del self._watches[name]
                elif name not in children or children[name].launch != watch.child.launch:
                    watch.cancel(terminate=True)
            for name, child in children.items():
                if name not in self._watches and not self._closed:
                    self._watches[name] = watch = _Watch(child)
                    threading.Thread(target=self._run, args=(watch,), name=f"supervise {name}", daemon=True).start()
            current = {name: watch.status for name, watch in self._watches.items() if not watch.cancelled.is_set()}
        return {name: current.get(name, ProcessStatus()) for name in children}

    @property
    def is_ending_any(self) -> bool:
        """Whether a process that `reconcile` no longer wants is still there."""
        with self._lock:
            return any(watch.cancelled.is_set() for watch in self._watches.values())

    def stop(self, first: Collection[str] = ()) -> None:
        """Stop every process and wait for that. Those in `first` have ended before the others are asked to."""
        watches = self._close()
        _cancel([watch for watch in watches if watch.child.name in first], terminate=True)
        _cancel(watches, terminate=True)

    def detach(self) -> None:
        """Leave the processes running, for another supervisor to adopt."""
        _cancel(self._close(), terminate=False)

    def _close(self) -> list[_Watch]:
        with self._lock:
            self._closed = True
            return list(self._watches.values())

    def _run(self, watch: _Watch) -> None:
        try:
            self._supervise(watch)
            if watch.terminate:
                watch.child.stop()
        finally:
            watch.done.set()

    def _supervise(self, watch: _Watch) -> None:
        pause_s = 0.0
        while not watch.cancelled.wait(pause_s):
            try:
                if not (self._closed or (self.fail_fast and watch.status.failure)):
                    self._check(watch)
                pause_s = CHECK_S
            except Exception as error:
                log.exception("supervising %s failed", watch.child.name)
                failure = None if watch.status.started else str(error)
                watch.status = ProcessStatus(watch.status.started, False, f"it cannot be started: {error}", failure)
                pause_s = min(2 * max(pause_s, CHECK_S), MAX_BACKOFF_S)

    def _check(self, watch: _Watch) -> None:
        child = watch.child
        if not watch.status.started:
            self._before_start()
            child.start()
            watch.status = replace(watch.status, started=True)
        elif child.alive:
            child.kill_if_hung()
            if not watch.status.listening and wire.listens(child.sockets[0]):
                watch.has_listened = True
                watch.status = ProcessStatus(started=True, listening=True)
        else:
            self._handle_exit(watch)

    def _handle_exit(self, watch: _Watch) -> None:
        child = watch.child
        reason = child.exit_reason()
        gave_up = (child.exit_code or 0) > 0 or child.restarts >= _START_ATTEMPTS
        failed = gave_up and (self.fail_fast or not watch.has_listened)
        watch.status = ProcessStatus(True, False, f"it ended: {reason[:300]}", reason if failed else None)
        if failed and self.fail_fast:
            return
        self._before_start()
        if event := child.restart():
            self._on_event(event)


def _cancel(watches: Collection[_Watch], terminate: bool) -> None:
    for watch in watches:
        watch.cancel(terminate)
    for watch in watches:
        watch.done.wait()
