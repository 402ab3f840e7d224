"""Chooses a worker for a request. It has no clock or socket, so the gateway and the twin run this same class."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeVar

from engine.gateway.upstreams.prefixes import PrefixIndex
from engine.knobs import GatewayKnobs, Routing, WorkerKnobs

SEQUENCE_TOKENS = 32  # a sequence in flight delays a new request like so much prefill
ABOUT_EQUAL = 1.1  # times the soonest first token
_OVERTAKEN_TOKENS = 64
WaitsFor = Callable[[str], bool]
"""Whether a request is served after the waiting work of this class."""
R_contra = TypeVar("R_contra", contravariant=True)


def waits_for_all(_: str) -> bool:
    return True


def waits_for(traffic_class: str, knobs: GatewayKnobs | WorkerKnobs) -> WaitsFor:
    """A request overtakes lower priorities. One with a deadline also overtakes equal classes that have none."""
    own = knobs.of(traffic_class)

    def is_ahead(name: str) -> bool:
        other = knobs.of(name)
        return (other.priority, other.has_deadlines) >= (own.priority, own.has_deadlines)

    return is_ahead


class TokenizedPrompt(NamedTuple):
    tokens: int
    blocks: Sequence[int] = ()  # the ids of those that a cache could hold
    waits_for: WaitsFor = waits_for_all


class Upstream(Protocol[R_contra]):
    """Somewhere that a request can be sent."""

    @property
    def load(self) -> int:
        """Its requests in flight."""

    @property
    def prefixes(self) -> PrefixIndex: ...

    def first_token_s(self, request: R_contra, /) -> float:
        """The estimated time to this request's first token, if it were sent now."""


U = TypeVar("U", bound=Upstream[Any])


def estimate_first_token_s(queued: Mapping[str, int], waits_for: WaitsFor, uncached: int, token_s: float) -> float:
    """`queued` is each class's work, in prompt tokens. Work that the request overtakes costs it at most one step."""
    ahead = sum(tokens for name, tokens in queued.items() if waits_for(name))
    return (ahead + min(sum(queued.values()) - ahead, _OVERTAKEN_TOKENS) + uncached) * token_s


class QueuedWork:
    """What was sent to one worker and is not done yet."""

    def __init__(self) -> None:
        self.by_class: Counter[str] = Counter()
        self.prompt_tokens = 0
        self._requests: dict[str, tuple[str, int]] = {}  # each one's class, and its prompt tokens still to compute

    def add(self, request_id: str, traffic_class: str, uncached: int) -> None:
        self._requests[request_id] = traffic_class, uncached
        self.by_class[traffic_class] += uncached + SEQUENCE_TOKENS
        self.prompt_tokens += uncached

    def end_prefill(self, request_id: str) -> None:
        name, uncached = self._requests.get(request_id, ("", 0))
        if uncached:
            self._requests[request_id] = name, 0
            self.by_class[name] -= uncached
            self.prompt_tokens -= uncached

    def remove(self, request_id: str) -> None:
        self.end_prefill(request_id)
        if request := self._requests.pop(request_id, None):
            self.by_class -= Counter({request[0]: SEQUENCE_TOKENS})


class Router:
    """Use one for each set of upstreams, since it keeps the position of round robin."""

    def __init__(self, policy: Callable[[], Routing]) -> None:
        self._policy = policy
        self._position = count()

    def choose(self, upstreams: Sequence[U], request: object | None, fallbacks: Sequence[U] = ()) -> U:
        """`request` is None if its prefill happens elsewhere, so that only the load matters.

        One of `fallbacks` is chosen only if its first token comes clearly sooner than that of every upstream.
        """
        if len(upstreams) == 1 and not fallbacks:
            return upstreams[0]
        if self._policy() == "round_robin":
            return upstreams[next(self._position) % len(upstreams)]
        if self._policy() == "least_loaded" or request is None:
            return min(upstreams, key=lambda upstream: upstream.load)
        estimates_s = {upstream: upstream.first_token_s(request) for upstream in (*upstreams, *fallbacks)}
        limit_s = ABOUT_EQUAL * min(estimates_s.values())
        soonest = [upstream for upstream, seconds in estimates_s.items() if seconds <= limit_s]
        return min(soonest, key=lambda upstream: (upstream in fallbacks, upstream.load, upstream.prefixes.added))
