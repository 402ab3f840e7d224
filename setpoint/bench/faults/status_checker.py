"""Checks, all through the run, what the status says of two objectives against what the clients saw."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from setpoint.bench.faults.invariants import InvariantError
from setpoint.bench.faults.load import CLASS, CheckedLoad, Ending
from setpoint.bench.support.documents import document
from setpoint.client.rest import ApiError, Client

INTENT = "promise"
WINDOW_S, SLOWEST_S = 20, 4
ALLOWED = {"error_rate": 0.01, "e2e": 0.05}
LAG_S = 6  # a status may be this far behind
EDGE_S = 2  # a window's far edge may be this far off
DEVIATIONS = 3
_LOOK_S = 0.5


class BadRequests(NamedTuple):
    bad: int
    requests: int


def counted(endings: Sequence[Ending], metric: str, at: float) -> BadRequests:
    """Counts in the status's favour: all requests that might be in its window, and only the bad ones that must be."""
    might = [each for each in endings if at - WINDOW_S - LAG_S - EDGE_S <= each.at <= at]
    must = [each for each in might if at - WINDOW_S + EDGE_S <= each.at <= at - LAG_S]
    return BadRequests(sum(each.failed or (metric == "e2e" and each.took_s > SLOWEST_S) for each in must), len(might))


def is_violated(count: BadRequests, allowed: float) -> bool:
    """Whether the bad requests exceed their allowed share by more than the sampling error plus one request."""
    expected = allowed * count.requests
    return count.bad > expected + DEVIATIONS * math.sqrt(expected * (1 - allowed)) + 1


class StatusChecker:
    """Polls the status in a thread. `looks` counts the polls, by what the status said and what the clients saw."""

    def __init__(self, client: Client, load: CheckedLoad) -> None:
        self._client, self._load = client, load
        self.looks: Counter[str] = Counter()
        self._findings: list[str] = []
        self._downtimes: list[tuple[float, float]] = []
        self._stopping = threading.Event()
        objectives = [f"error_rate <= {ALLOWED['error_rate']:.0%}", f"e2e p95 <= {SLOWEST_S}s"]
        client.apply(document(INTENT, **{"class": CLASS}, window=f"{WINDOW_S}s", objectives=objectives))
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._stopping.set()

    @contextmanager
    def planned_downtime(self) -> Iterator[None]:
        """A planned stop is charged to no error budget, so requests that end inside this block are left out."""
        began = time.monotonic()
        self._downtimes.append((began, math.inf))
        try:
            yield
        finally:
            self._downtimes[-1] = (began, time.monotonic())

    def check(self) -> None:
        """Raises InvariantError if, since the last check, the status said `met` while clients saw a violation."""
        findings, self._findings = self._findings, []
        if findings:
            raise InvariantError("status", findings[0])

    def look(self) -> bool:
        """Whether the status says that both are met."""
        at, downtimes = time.monotonic(), self._downtimes[-3:]
        endings = [
            each for each in self._load.endings() if not any(start <= each.at <= end for start, end in downtimes)
        ]
        try:
            objectives = self._client.intent(INTENT).objectives
        except ApiError:
            return False
        for objective in objectives:
            count, is_met = counted(endings, objective.metric, at), objective.state == "met"
            violated = is_violated(count, ALLOWED[objective.metric])
            self.looks[f"{'met' if is_met else 'not met'} while {'violated' if violated else 'within error'}"] += 1
            if is_met and violated:
                self._findings.append(f"{objective.metric} was met while {count.bad} of {count.requests} missed it")
        return all(objective.state == "met" for objective in objectives)

    def _watch(self) -> None:
        while not self._stopping.wait(_LOOK_S):
            self.look()
