"""Keeps the advice on restarts up to date, beside the control loop."""

import logging
import threading

from planner.api.overview import Advice
from planner.assurance.calibration import observe_twin
from planner.control.rounds import IDLE_RATIO, Throttle
from planner.metrics.recent import Metrics
from planner.model.desired import Desired
from planner.propose import recall
from planner.propose.external.launch_flags import advise

EVERY_S = 20.0
log = logging.getLogger(__name__)


class RestartAdvice:
    """Advice outlasts its load, so that an operator can read it after a flood. A change of the server ends it."""

    def __init__(self) -> None:
        self._found: tuple[object, list[Advice]] = None, []  # with the servers and intents for which it holds
        self._holds_for: object = None
        self._load: recall.Outline = {}
        self._tuning: object = None
        self._calm_from = 0.0
        self._thread = threading.Thread()

    @property
    def advice(self) -> list[Advice]:
        holds_for, advice = self._found
        return advice if holds_for == self._holds_for else []

    @property
    def busy(self) -> bool:
        return self._thread.is_alive()

    def review(self, desired: Desired, metrics: Metrics, planning: bool) -> None:
        """Once a second. The planner's own means come first, so it waits until those have been tried."""
        servers = [(name, info.server) for name, info in desired.site.serving.items() if info.server]
        holds_for = self._holds_for = servers, desired.intents
        if planning or not servers or self.busy:
            self._calm_from = metrics.now
        if metrics.now - self._calm_from < EVERY_S:
            return
        self._calm_from = metrics.now
        twin = observe_twin(desired.site, metrics, desired.intents, desired.configuration)
        load = recall.outline(twin)
        same = (holds_for, desired.tuning) == (self._found[0], self._tuning)
        if not twin.demands or (same and recall.distance(load, self._load) <= recall.ALIKE):
            return
        self._load, self._tuning = load, desired.tuning

        def work() -> None:
            pause = Throttle(IDLE_RATIO, threading.Event())  # the server may share these cores
            try:
                self._found = holds_for, advise(twin, desired.goals, desired.configuration, desired.stated, pause)
            except Exception:
                log.exception("the advice on restarts could not be made")

        self._thread = threading.Thread(target=work, name="advice", daemon=True)
        self._thread.start()
