"""A scenario played on the simulated cluster."""

import math
import random
from collections import deque
from collections.abc import Callable

from enforcers.config import Configuration
from enforcers.link.policy import LinkPolicy
from planner.twin.link_rates import STANDING_QUEUE_S
from planner.twin.workload import LinkLoad
from setpoint.bench.loop.judging import RequestRecord
from setpoint.bench.loop.scenarios import BULK, Scenario
from setpoint.lab.simulation.cluster import SimulatedCluster
from setpoint.lab.simulation.gateway import ObservedRequest

STEP_NOISE = 0.1  # the deviation of a step's time, which the planner's twin does not have
SWITCH_S = 1.0  # a change of formats
GRACE_S = 5  # after the last arrival


class Playback(SimulatedCluster):
    def __init__(
        self, scenario: Scenario, configuration: Configuration, seed: int, step_noise: float = STEP_NOISE
    ) -> None:
        super().__init__(scenario.site, switch_s=SWITCH_S)
        self._scenario, rng = scenario, random.Random(seed)
        self.slowdown = lambda knobs: scenario.conditions(self.monotonic()).slowdown * rng.lognormvariate(0, step_noise)
        self.link_load = self._link_load
        self.reconcile(configuration)

    def play(self, each_second: Callable[[], None] = lambda: None) -> list[RequestRecord]:
        arrivals = deque(self._scenario.arrivals)
        for second in range(1, int(self._scenario.seconds) + GRACE_S):
            self.shape_links()
            while self.monotonic() < second:
                while arrivals and arrivals[0].at_s <= self.monotonic():
                    self.submit(*arrivals.popleft()[1:])
                self.advance(min(arrivals[0].at_s if arrivals else second, second))
            each_second()
        return [_record(request) for request in (*self.ended, *self.open.values())]

    def play_phases(self, after: Configuration) -> list[RequestRecord]:
        """With another configuration from the scenario's change on."""

        def follow() -> None:
            if self.monotonic() >= self._scenario.change_s and self.configuration is not after:
                self.reconcile(after)

        return self.play(follow)

    def _link_load(self, policy: LinkPolicy, at_s: float) -> LinkLoad:
        conditions = self._scenario.conditions(at_s)
        path_bit_s = round(conditions.path_share * policy.rate_bit_s) if conditions.path_share < 1 else None
        return LinkLoad(path_bit_s, {BULK: math.inf} if conditions.bulk else {}, 2.5 * STANDING_QUEUE_S)


def _record(request: ObservedRequest) -> RequestRecord:
    times, at = request.token_times, request.arrived_at
    if request.outcome != "completed":
        return RequestRecord(request.sender, at, 0)
    tpot = (times[-1] - times[0]) / max(len(times) - 1, 1)
    return RequestRecord(request.sender, at, request.prompt_tokens + len(times), request.ttft_s, tpot, times[-1] - at)
