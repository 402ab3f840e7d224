"""Which workers serve a sequence: where its first token would come soonest, by cached prefix and by load."""

import secrets
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from engine.gateway.errors import ApiError, unavailable
from engine.gateway.upstreams.embedded.connection import Worker
from engine.gateway.upstreams.prefixes import block_ids
from engine.knobs import BLOCK_TOKENS, GatewayKnobs
from engine.messages import Submit

SEQUENCE_TOKENS = 32  # a sequence in flight weighs on a newcomer like so much prefill
ABOUT_EQUAL = 1.1  # times the soonest first token
_STEP_TOKENS = 512  # a peer answers between steps, and this is a usual full one
_FETCH_SETUP_S = 0.003
_LEAST_PATIENCE_S = 2.0


class Fetch(NamedTuple):
    tokens: int  # of the prompt, from its start
    deadline_s: float


class Route(NamedTuple):
    decoder: Worker  # makes every token
    sender: Worker | None = None  # computes the prompt for it or, with `fetch`, only gives what it has cached
    kv_address: tuple[str, int] | None = None  # where the sender sends to
    fetch: Fetch | None = None
    uncached: int = 0  # prompt tokens that will probably have to be computed


class _Option(NamedTuple):
    seconds: float
    route: Route


class Router:
    def __init__(self, workers: Sequence[Worker], knobs: Callable[[], GatewayKnobs] = GatewayKnobs) -> None:
        self.workers = workers
        self._knobs = knobs
        self._turns = {role: count() for role in ("decode", "prefill")}
        self._secret = secrets.token_bytes()
        self._named: tuple[list[int], list[int]] = [], []

    def context_tokens(self) -> int | None:
        """The longest request that some worker can serve; None while none can serve any."""
        return max((worker.info.context_tokens for worker in self._decoders(0) if worker.info), default=None)

    def route(self, submit: Submit) -> Route:
        tokens = len(submit.prompt)
        if not (decoders := self._decoders(tokens + submit.sampling.max_tokens)):
            raise self.no_worker()
        ids, decoder = self._ids(submit), self._without_prefixes(decoders, "decode")
        assert decoder.info
        prefillers = self._able(("prefill",), tokens + 1)
        # A prompt's last token is always the decoder's, so a prompt of one token leaves nothing to send.
        if decoder.info.role == "decode" and decoder.info.kv_address and tokens > 1 and prefillers:
            own = (
                self._soonest(prefillers, ids, tokens) if ids else Route(self._without_prefixes(prefillers, "prefill"))
            )
            route = Route(decoder, own.decoder, decoder.info.kv_address, uncached=own.uncached)
        elif ids and decoder.info.role == "both":
            route = own = self._soonest(
                [each for each in decoders if each.info and each.info.role == "both"], ids, tokens
            )
        else:
            route = own = Route(decoder, uncached=tokens)
        own.decoder.prefixes.add(ids, own.decoder.pace.cache_blocks)
        return route

    def no_worker(self) -> ApiError:
        cause = "no worker that can serve this request is connected" if self.workers else "this cluster has no workers"
        return unavailable(cause, "no_worker")

    def _decoders(self, tokens: int) -> list[Worker]:
        """With no other left, a prefill worker makes the tokens too."""
        return self._able(("both", "decode"), tokens) or self._able(("prefill",), tokens)

    def _able(self, roles: tuple[str, ...], tokens: int) -> list[Worker]:
        return [
            worker
            for worker in self.workers
            if worker.info and worker.info.role in roles and worker.info.context_tokens >= tokens
        ]

    def _ids(self, submit: Submit) -> list[int]:
        """Of the blocks that a cache could spare it; none where they would decide nothing."""
        if self._knobs().routing != "prefix" or len(self.workers) < 2:
            return []
        if submit.prompt is not self._named[0]:  # the choices of one request share their prompt
            self._named = submit.prompt, block_ids(self._secret, submit.tenant, submit.prompt[:-1])
        return self._named[1]

    def _without_prefixes(self, workers: list[Worker], role: str) -> Worker:
        if self._knobs().routing == "round_robin":
            return workers[next(self._turns[role]) % len(workers)]
        return min(workers, key=lambda worker: worker.load)

    def _soonest(self, workers: list[Worker], ids: list[int], tokens: int) -> Route:
        """Of about equal options: one that moves no KV, then the least loaded worker, then the least filled one."""
        cached = {worker: worker.prefixes.match(ids) for worker in workers}
        holder = max(workers, key=lambda worker: (cached[worker], -worker.backlog))
        options = []
        for worker in workers:
            token_s = worker.pace.token_s
            wait_s = (worker.backlog + SEQUENCE_TOKENS * worker.load) * token_s
            uncached = tokens - cached[worker]
            options.append(_Option(wait_s + uncached * token_s, Route(worker, uncached=uncached)))
            lacking = cached[holder] - cached[worker]
            if lacking and self._knobs().peer_fetch and worker.info and worker.info.kv_address:
                fetch_s, uncached = _fetch_s(holder, lacking), tokens - cached[holder]
                if fetch_s < lacking * token_s:
                    fetch = Fetch(cached[holder], max(_LEAST_PATIENCE_S, fetch_s + lacking * token_s))
                    route = Route(worker, holder, worker.info.kv_address, fetch, uncached)
                    options.append(_Option(max(wait_s, fetch_s) + uncached * token_s, route))
                else:
                    holder.passed_over()
        soonest_s = min(option.seconds for option in options)
        routes = [route for seconds, route in options if seconds <= ABOUT_EQUAL * soonest_s]
        return min(routes, key=lambda route: (bool(route.fetch), route.decoder.load, route.decoder.prefixes.taken))


def _fetch_s(holder: Worker, tokens: int) -> float:
    its_step_s = min(holder.backlog, _STEP_TOKENS) * holder.pace.token_s
    return _FETCH_SETUP_S + its_step_s / 2 + tokens // BLOCK_TOKENS * holder.pace.block_bytes * holder.byte_s
