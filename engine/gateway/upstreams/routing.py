"""Chooses a worker for a request. It has no clock or socket, so the gateway and the twin run this same class."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeVar

from engine.gateway.upstreams.prefixes import PrefixIndex
from engine.knobs import Routing

SEQUENCE_TOKENS = 32  # a sequence in flight delays a new request like so much prefill
ABOUT_EQUAL = 1.1  # times the soonest first token
R_contra = TypeVar("R_contra", contravariant=True)


class TokenizedPrompt(NamedTuple):
    tokens: int
    blocks: Sequence[int] = ()  # the ids of those that a cache could hold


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


def estimate_first_token_s(backlog_tokens: int, load: int, uncached_tokens: int, token_s: float) -> float:
    return (backlog_tokens + SEQUENCE_TOKENS * load + uncached_tokens) * token_s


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
