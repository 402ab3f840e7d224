"""From a class's latency targets to the times at which its requests are due, and to the longest step they allow."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from engine.knobs import ClassKnobs
from engine.scheduler.fair_queue import Queued
from engine.scheduler.predictor import StepPredictor

Number = TypeVar("Number", int, float)
HEADROOM = 0.9  # of each target that steps may use; the rest is for the way to the client
_REQUESTS_KEPT = 32
_REFRESH_S = 0.5
_BUNCH = 1.5
_LEAST_WAIT = 0.1  # of a target; a shorter step would hardly help a request that has to wait for it
_HOPELESS_STEP = 3  # times the least step: the limit for a target that no step can meet


@dataclass
class _Sizes:
    """Of a class's latest requests."""

    prefills: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=_REQUESTS_KEPT))
    outputs: deque[int] = field(default_factory=lambda: deque(maxlen=_REQUESTS_KEPT))
    long_output: int | None = None


class Deadlines:
    """It has no clock: its owner sets `now`."""

    def __init__(self, predictor: StepPredictor | None = None) -> None:
        self.predictor = predictor or StepPredictor()
        self.now = 0.0
        self.steps_ahead = 1  # for how many steps a new request may have to wait
        self._classes: dict[str, ClassKnobs] = {}
        self._sizes: defaultdict[str, _Sizes] = defaultdict(_Sizes)
        self._arrival_limits: list[tuple[float, int, str]] = []
        self._refresh_at = -math.inf

    def configure(self, classes: Mapping[str, ClassKnobs]) -> None:
        self._classes = {name: knobs for name, knobs in classes.items() if knobs.has_deadlines}
        self._sizes = defaultdict(_Sizes, {name: own for name, own in self._sizes.items() if name in self._classes})
        self._refresh_at = -math.inf

    def arrived(self, request: Queued) -> None:
        if request.traffic_class in self._classes:
            self._sizes[request.traffic_class].prefills.append(request.prefill)

    def finished(self, traffic_class: str, output_tokens: int) -> None:
        if traffic_class in self._classes:
            sizes = self._sizes[traffic_class]
            sizes.outputs.append(output_tokens)
            sizes.long_output = _high(list(sizes.outputs))

    def first_token_at(self, request: Queued, knobs: ClassKnobs) -> float:
        return request.arrived_at + self._first_token_s(request.traffic_class, knobs, request.max_output)

    def is_late(self, request: Queued, knobs: ClassKnobs) -> bool:
        """Whether the request would miss its deadline even with the worker to itself."""
        return self.now + self.predictor.prefill_s(*request.prefill) > self.first_token_at(request, knobs)

    def next_token_s(
        self, request: Queued, knobs: ClassKnobs, produced: int, first_at: float, last_at: float, decode_s: float
    ) -> float:
        """How long the next step may take for a request that decodes. A step with no prefill takes `decode_s`.

        `itl` bounds each gap. `tpot` is a mean, so a request that is ahead may wait longer for one token.
        """
        paces = []
        if knobs.itl_s:
            paces.append((knobs.itl_s, last_at + HEADROOM * knobs.itl_s - self.now))
        if knobs.tpot_s:
            paces.append((knobs.tpot_s, first_at + HEADROOM * knobs.tpot_s * produced - self.now))
        if knobs.e2e_s:
            left = self._output_left(request.traffic_class, request.max_output, produced)
            end = request.arrived_at + knobs.e2e_s
            paces.append(((end - self.now) / left, (end - (1 - HEADROOM) * knobs.e2e_s - self.now) / left))
        limits = (slack if pace >= decode_s else _HOPELESS_STEP * decode_s for pace, slack in paces)
        return min(limits, default=math.inf)

    def any_from(self, priority: int) -> bool:
        """Whether a class of this priority or a higher one has a deadline for its first token."""
        return self.arrival_limit_s(priority) < math.inf

    def arrival_limit_s(self, priority: int, but: str | None = None) -> float:
        """The longest step that a new request of this priority or a higher one can wait for, of any class `but` one."""
        if self.now >= self._refresh_at:
            self._refresh_at = self.now + _REFRESH_S
            limits = ((self._wait_s(name, knobs), knobs.priority, name) for name, knobs in self._classes.items())
            self._arrival_limits = sorted(limits)
        return next((s for s, own, name in self._arrival_limits if own >= priority and name != but), math.inf)

    def _wait_s(self, name: str, knobs: ClassKnobs) -> float:
        """It leaves more time than one of the class's prompts needs, since requests come in bunches."""
        target_s = self._first_token_s(name, knobs, self._sizes[name].long_output or 1)
        if target_s == math.inf:
            return math.inf
        prefills_s = (self.predictor.prefill_s(*prefill) for prefill in self._sizes[name].prefills)
        own_s = _high([seconds for seconds in prefills_s if seconds < target_s] or [target_s / 3])
        wait_s = max(target_s - _BUNCH * own_s, (target_s - own_s) / 2, _LEAST_WAIT * target_s)
        return max(HEADROOM * wait_s / self.steps_ahead, _HOPELESS_STEP * self.predictor.least_step_s)

    def _first_token_s(self, name: str, knobs: ClassKnobs, max_output: int) -> float:
        seconds = knobs.ttft_s or math.inf
        if knobs.e2e_s:
            decode_s = self._output_left(name, max_output, 0) * self.predictor.least_step_s
            seconds = min(seconds, max(knobs.e2e_s - decode_s, _LEAST_WAIT * knobs.e2e_s))
        return seconds

    def _output_left(self, name: str, max_output: int, produced: int) -> int:
        """Clients ask for far more tokens than they get, so it goes by the class's longer answers."""
        sizes = self._sizes.get(name)
        usual = sizes.long_output if sizes and sizes.long_output else max_output
        return max(min(max_output, max(usual, produced + produced // 4)) - produced, 1)


def _high(values: list[Number]) -> Number:
    """The 90th percentile."""
    return sorted(values)[math.ceil(0.9 * len(values)) - 1]
