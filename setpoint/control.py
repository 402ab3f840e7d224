"""The running control plane: the controller behind a lock, ticked by a thread of its own."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from intent.schema import Intent
from intent.status import Series, Status
from intent.translate.translator import Translation, resolve, translate
from planner import preview
from planner.controller import Controller
from planner.tuning import changes_between
from setpoint.fleet import Fleet
from setpoint.results import Applied
from setpoint.store import Store

TICK_S = 1.0
STALLED_S = 180.0
_COLLECT_S = 0.2  # a finished plan does not wait for the next tick
log = logging.getLogger(__name__)


class SystemClock:
    def monotonic(self) -> float:
        return time.monotonic()

    def now(self) -> datetime:
        return datetime.now(UTC)


class ControlPlane:
    def __init__(self, controller: Controller, store: Store, fleet: Fleet) -> None:
        self.store, self._controller, self._fleet = store, controller, fleet
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="control")
        self._ticked_at = time.monotonic()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    @property
    def healthy(self) -> bool:
        return time.monotonic() - self._ticked_at < STALLED_S

    @contextmanager
    def controller(self) -> Iterator[Controller]:
        with self._lock:
            yield self._controller

    def status(self) -> Status:
        return self._controller.status().model_copy(update={"inference_port": self._fleet.port})

    def series(self, seconds: int) -> list[Series]:
        return self._controller.assurance.series(seconds)

    def translate(self, text: str) -> Translation:
        stored = [each.intent for each in self._controller.desired.stored.values()]
        return translate(text, self._classes(), stored)

    def apply(self, intents: Sequence[Intent], deleted: Sequence[str] = (), dry_run: bool = False) -> Applied:
        """All or nothing. Raises InputError."""
        intents = [self._read(intent) for intent in intents]  # may take seconds, so outside the lock
        with self.controller() as controller:
            before = controller.desired
            if dry_run:
                after = before.amended(intents, deleted, datetime.now(UTC))
                predicted = preview.predicted(after, controller.assurance.metrics, before)
            else:
                controller.amend(intents, deleted)
                after, predicted = controller.desired, {}
        changes = changes_between(before.configuration, after.configuration)
        known = {
            intent.name: before.stored[intent.name].intent == intent
            for intent in intents
            if intent.name in before.stored
        }
        return Applied(
            intents=[intent.canonical() for intent in intents],
            created=[intent.name for intent in intents if intent.name not in known],
            changed=[name for name, same in known.items() if not same],
            unchanged=[name for name, same in known.items() if same],
            deleted=list(deleted),
            warnings=list(preview.warnings(after, intents)),
            changes=changes,
            predicted=predicted,
            commands=preview.link_commands(after, changes),
        )

    def _read(self, intent: Intent) -> Intent:
        """A `text` intent is translated once: applied again with the same text, it keeps its stored reading."""
        if not intent.untranslated:
            return intent
        if known := self.store.reading(intent):
            return known
        reading = resolve(intent, self._classes())
        self.store.keep_reading(intent, reading)
        return reading

    def _classes(self) -> list[str]:
        named = {each.intent.traffic_class for each in self._controller.desired.stored.values()}
        return sorted(named.union(self._controller.assurance.metrics.unclaimed))

    def _run(self) -> None:
        next_tick = time.monotonic()
        while not self._stopping.wait(min(max(next_tick - time.monotonic(), 0), _COLLECT_S)):
            try:
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + TICK_S
                    self._tick()
                with self.controller() as controller:
                    controller.collect()
            except Exception:  # such as a full disk: serving goes on, and the next tick tries again
                log.exception("a tick of the control loop failed")

    def _tick(self) -> None:
        for restart in self._fleet.revive():
            log.warning("%s", restart)
            self.store.record("process", restart)
        reports = self._fleet.reports()
        with self.controller() as controller:
            controller.tick(reports)
        self._ticked_at = time.monotonic()
