"""Where a request goes in a cluster that has external workers, and where it goes next if that fails."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from itertools import count
from pathlib import Path

from aiohttp import web

from engine.gateway.admission.rates import Pacer
from engine.gateway.errors import ApiError, unavailable
from engine.gateway.measure.ledger import Meter
from engine.gateway.measure.recorder import Recorder
from engine.gateway.upstreams.external.call import Verbatim
from engine.gateway.upstreams.external.catalog import Catalog
from engine.gateway.upstreams.external.control import Control
from engine.gateway.upstreams.external.relay import Relay
from engine.gateway.upstreams.external.request import Errand
from engine.gateway.upstreams.external.server import Address
from engine.gateway.upstreams.external.worker import ExternalWorker
from engine.gateway.upstreams.prefixes import MOST_INDEXED, PrefixIndex
from engine.gateway.upstreams.routing import ABOUT_EQUAL, SEQUENCE_TOKENS, Router
from engine.ipc import wire
from engine.knobs import PLANNER_CLASS, GatewayKnobs

MOST_TRIES = 3
Serve = Callable[[Pacer], Awaitable[web.StreamResponse]]


class _Embedded:
    """All embedded workers as one place. Their own router chooses among them, once the prompt is tokenized."""

    def __init__(self, router: Router) -> None:
        self._router, self._prefixes = router, PrefixIndex()

    @property
    def decoders(self) -> list[int]:
        """The load of each."""
        return [each.load for each in self._router.workers if each.info and each.info.role in ("both", "decode")]

    @property
    def load(self) -> int:
        return min(self.decoders, default=0)

    def first_token_s(self, errand: Errand) -> float:
        ahead = errand.size - self._prefixes.match(errand.blocks) + SEQUENCE_TOKENS * self.load
        workers = [each for each in self._router.workers if each.info and each.info.role in ("both", "prefill")]
        return min((each.backlog + ahead) * each.pace.token_s for each in workers or self._router.workers)

    def remember(self, errand: Errand) -> None:
        self._prefixes.add(errand.blocks, sum(each.pace.cache_blocks for each in self._router.workers) or MOST_INDEXED)


class Pool:
    def __init__(self, cluster_model: str, router: Router, knobs: Callable[[], GatewayKnobs]) -> None:
        self._cluster_model = cluster_model
        self.addresses: Sequence[tuple[Address, str | None]] = ()  # each with its key
        self.workers: list[ExternalWorker] = []
        self.secret = secrets.token_bytes()
        self._router, self._knobs, self._embedded = router, knobs, _Embedded(router)
        self._turns = count()
        self._keyed = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for address, key in self.addresses:
                worker, control = ExternalWorker(address, key, self._cluster_model), Path(address.control)
                stack.push_async_callback(worker.server.close)
                calls = await wire.serve(control, Control(worker, lambda: self._keyed, self.catalog).methods())
                stack.callback(control.unlink, missing_ok=True)
                stack.callback(calls.close)
                stack.callback(asyncio.create_task(worker.monitor.run()).cancel)
                self.workers.append(worker)
            yield

    @property
    def ready(self) -> list[ExternalWorker]:
        return [worker for worker in self.workers if not (worker.monitor.fault or worker.monitor.measuring)]

    def catalog(self) -> Catalog:
        return Catalog(self._cluster_model, self.workers)

    def context_tokens(self, model: str) -> int | None:
        offer = self.catalog().offer(model)
        sizes = [worker.monitor.settings.context_tokens for worker in self.ready if worker in offer.names]
        return max(filter(None, [*sizes, offer.embedded and self._router.context_tokens()]), default=None)

    def fail(self, error: ApiError) -> None:
        for guest in [guest for worker in self.workers for guest in worker.guests]:
            guest.fail(error)

    async def serve(
        self,
        request: web.Request,
        errand: Errand,
        meter: Meter,
        embedded: Serve | None,
        recorder: Recorder | None,
        pacer: Pacer,
    ) -> web.StreamResponse:
        """`embedded` serves it on the embedded workers, if they can. It is tried again only before its first token."""
        self._keyed |= errand.salt is not None and meter.traffic_class != PLANNER_CLASS
        failed: dict[object, ApiError] = {}
        relayed = False  # last, and not refused as invalid; `embedded` records its own
        try:
            for _ in range(MOST_TRIES):
                offer = self.catalog().offer(errand.body.get("model"))
                embeddable = embedded is not None and offer.embedded
                place = self._choose(errand, meter.traffic_class, offer.names, embeddable, failed)
                if place is None:
                    break
                relayed = isinstance(place, ExternalWorker)
                try:
                    if isinstance(place, ExternalWorker):
                        return await Relay(place, errand, meter, pacer, offer.names[place]).serve(request)
                    assert embedded
                    place.remember(errand)
                    return await embedded(pacer)
                except ApiError as error:
                    relayed &= error.fate != "invalid"
                    if meter.output_tokens or not _worth_another_try(error):
                        raise
                    failed[place] = error
        finally:
            if recorder and relayed:
                recorder.add(errand.tenant, [errand.stand_in(meter.prompt_tokens)], 1, meter)
        out = ", ".join(worker.name for worker in self.workers if worker.monitor.fault)
        raise next(reversed(failed.values()), None) or unavailable(
            f"no worker that can serve this request is up; out: {out}", "no_worker"
        )

    def _choose(
        self,
        errand: Errand,
        traffic_class: str,
        serving: Collection[ExternalWorker],
        embeddable: bool,
        failed: dict[object, ApiError],
    ) -> ExternalWorker | _Embedded | None:
        own = [self._embedded] if embeddable and self._router.context_tokens() and self._embedded not in failed else []
        up = [worker for worker in serving if not worker.monitor.fault]
        fresh = [worker for worker in up if worker not in failed]
        roomy = [worker for worker in fresh if not worker.monitor.measuring and _fits(worker, errand)]
        broke_off = [worker for worker in up if worker in failed and failed[worker].code == "worker_lost"]
        places: list[ExternalWorker | _Embedded] = [*own, *roomy] or [*(fresh or broke_off)]
        if len(places) < 2 or (own and traffic_class == PLANNER_CLASS):
            return places[0] if places else None
        if self._knobs().routing == "round_robin":
            places += own * (len(self._embedded.decoders) - 1)
            return places[next(self._turns) % len(places)]
        if self._knobs().routing == "prefix":
            waits_s = [self._first_token_s(place, errand) for place in places]
            places = [
                place for place, own_s in zip(places, waits_s, strict=True) if own_s <= ABOUT_EQUAL * min(waits_s)
            ]
        return min(places, key=lambda place: place.load)

    @staticmethod
    def _first_token_s(place: ExternalWorker | _Embedded, errand: Errand) -> float:
        if isinstance(place, _Embedded):
            return place.first_token_s(errand)
        return (place.queue.backlog + SEQUENCE_TOKENS * place.load + place.uncached(errand)) * place.token_s


def _fits(worker: ExternalWorker, errand: Errand) -> bool:
    return worker.tokens_of(errand) <= (worker.monitor.settings.context_tokens or 2**31) * errand.sequences


def _worth_another_try(error: ApiError) -> bool:
    if isinstance(error, Verbatim):
        return error.fate != "invalid"
    return error.is_unsupported or error.code in ("worker_lost", "no_worker", "context_length_exceeded")
