"""Whether a request gets in."""

import contextlib
import time
from collections.abc import Callable, Iterator

from engine.gateway import limits
from engine.gateway.admission.rates import Pacer, SlidingWindowLimiter
from engine.gateway.errors import RequestError, limited, shed
from engine.knobs import PLANNER_CLASS, Admission, GatewayKnobs

_CLOSED_RETRY_S = 60


def outside_schedule(traffic_class: str, knobs: Admission) -> RequestError:
    opens_at = knobs.opens_at
    message = f"class {traffic_class} is outside its schedule" + (
        f" until {opens_at:%Y-%m-%d %H:%M %Z}" if opens_at else ""
    )
    wait_s = max(opens_at.timestamp() - time.time(), 1) if opens_at else _CLOSED_RETRY_S
    return RequestError(429, "limited", message, code="outside_schedule", retry_after_s=wait_s)


class _ClassState:
    def __init__(self, knobs: Callable[[], Admission]) -> None:
        self.knobs = knobs
        self.open_requests = 0
        self.requests = SlidingWindowLimiter()
        self.pacer = Pacer(lambda: knobs().max_token_rate)


class AdmissionController:
    """Knobs are read at each decision, so a change or an expired lease takes effect at once."""

    def __init__(self, knobs: Callable[[], GatewayKnobs]) -> None:
        self._knobs = knobs
        self._states: dict[str, _ClassState] = {}
        self.open_requests = 0

    @contextlib.contextmanager
    def admit(self, traffic_class: str, arrived_at: float) -> Iterator[Pacer]:
        """Hold a slot for the request, or raise a 429."""
        state = self._states.get(traffic_class)
        if state is None:
            state = self._states[traffic_class] = _ClassState(lambda: self._admission(traffic_class))
        self._check(state, traffic_class, arrived_at)
        state.open_requests += 1
        self.open_requests += 1
        try:
            yield state.pacer
        except RequestError as error:
            if error.outcome == "invalid":
                state.requests.forget(arrived_at)  # an invalid request does not count against the rate
            raise
        finally:
            state.open_requests -= 1
            self.open_requests -= 1

    def keep_only(self, classes: set[str]) -> None:
        self._states = {name: state for name, state in self._states.items() if name in classes or state.open_requests}

    def _admission(self, traffic_class: str) -> Admission:
        knobs = self._knobs()
        if traffic_class == PLANNER_CLASS and traffic_class not in knobs.classes:
            return Admission()  # what an operator states for `default` is about clients
        return knobs.of(traffic_class)

    def _check(self, state: _ClassState, name: str, now: float) -> None:
        knobs = state.knobs()
        if knobs.closed:
            raise outside_schedule(name, knobs)
        if (rate := knobs.max_token_rate) is not None:
            over_s = state.pacer.backlog / rate - limits.PACED_BACKLOG_S if rate else _CLOSED_RETRY_S
            if over_s > 0:
                raise limited(f"class {name} is at its limit of {rate:g} output tokens a second", over_s)
        if state.open_requests >= knobs.max_in_flight:
            raise shed(f"class {name} is at its limit of {knobs.max_in_flight} requests in flight")
        if self.open_requests >= limits.OPEN_REQUESTS:
            raise shed(f"the gateway is at its limit of {limits.OPEN_REQUESTS} requests in flight")
        if (rate := knobs.max_request_rate) is not None and (wait_s := state.requests.admit(now, rate)):
            raise limited(f"class {name} is at its limit of {rate:g} requests a second", wait_s)
