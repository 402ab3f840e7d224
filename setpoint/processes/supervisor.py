"""Keeps processes running. Each has a thread of its own, so that none waits for another or for the control loop."""

import logging
import threading
from collections.abc import Callable, Iterable

from setpoint.processes.child import Child

_LOOK_S = 0.25
_STARTS = 3  # of a process that something else ends, such as the kernel when memory is short
log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self) -> None:
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._proven = False
        self.failure: str | None = None  # of a process that never came up

    def watch(self, children: Iterable[Child], tell: Callable[[str], None]) -> None:
        for child in children:
            thread = threading.Thread(target=self._keep, args=(child, tell), name=f"keep {child.name}", daemon=True)
            thread.start()
            self._threads.append(thread)

    def all_are_up(self) -> None:
        """From now on no process is given up."""
        self._proven = True

    def stop(self) -> None:
        """The processes are left as they are."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _keep(self, child: Child, tell: Callable[[str], None]) -> None:
        while not self._stopping.wait(_LOOK_S):
            try:
                if child.alive:
                    child.examine()
                elif not self._proven and ((child.status or 0) > 0 or child.restarts >= _STARTS):
                    self.failure = f"{child.name} did not start: {child.last_words()} (see {child.log})"
                elif news := child.revive():
                    tell(news)
            except Exception:
                log.exception("looking after %s failed", child.name)
