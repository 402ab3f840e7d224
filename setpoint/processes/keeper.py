"""Runs one process that comes and goes by itself, apart from the others: a spare worker, or anything on a Ray node."""

import logging
import threading
from collections.abc import Callable

from engine.ipc import wire
from setpoint.processes.child import MAX_BACKOFF_S, Child

_LOOK_S = 0.25
log = logging.getLogger(__name__)


class Keeper:
    """All happens on one thread of its own. `prepare` is called before each start."""

    def __init__(self, child: Child, tell: Callable[[str], None], prepare: Callable[[], None] = lambda: None) -> None:
        self.trouble: str | None = None  # why it ended, until it listens again
        self.failed = False  # it gave up by itself, and has never listened
        self._child, self._tell, self._prepare = child, tell, prepare
        self._begun = self._listens = self._has_listened = self._ends = False
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._keep, name=f"keep {child.name}", daemon=True)
        self._thread.start()

    @property
    def is_done(self) -> bool:
        return not self._thread.is_alive()

    def leave(self, end: bool) -> None:
        """Stop looking after the process, and perhaps end it. `join` waits for that."""
        self._ends = self._ends or end
        self._leaving.set()

    def join(self) -> None:
        self._thread.join()

    def _keep(self) -> None:
        pause_s = _LOOK_S
        while True:
            try:
                self._look()
                pause_s = _LOOK_S
            except Exception as error:
                self.trouble, self.failed = f"it cannot be started: {error}", not self._has_listened
                self._listens, pause_s = False, min(2 * pause_s, MAX_BACKOFF_S)
                log.exception("looking after %s failed", self._child.name)
            if self._leaving.wait(pause_s):
                break
        if self._ends:
            Child.stop([self._child])

    def _look(self) -> None:
        child = self._child
        if not self._begun:
            self._prepare()
            child.start()
            self._begun = True
        elif child.alive:
            child.examine()
            if not self._listens and wire.listens(child.sockets[0]):
                self._listens = self._has_listened = True
                self.trouble, self.failed = None, False
        else:
            self._listens, self.trouble = False, f"it ended: {child.last_words()[:300]}"
            self.failed = not self._has_listened and (child.status or 0) > 0
            self._prepare()
            if news := child.revive():
                self._tell(news)
