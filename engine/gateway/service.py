"""The path of a completion request, and the calls of the control plane."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from aiohttp import web

from engine.gateway import limits
from engine.gateway.admission.classes import Classifier
from engine.gateway.admission.gate import Gates
from engine.gateway.admission.keys import Holder, Keys
from engine.gateway.admission.rates import Pacer
from engine.gateway.api.bodies import ChatBody, CompletionBody, read_body, read_request
from engine.gateway.api.delivery import error_response, send_stream, send_whole
from engine.gateway.api.orders import Order, Orders, needs_compiling
from engine.gateway.api.replies import ChatReply, CompletionReply
from engine.gateway.errors import ApiError, Fate, invalid, unavailable
from engine.gateway.measure.arrivals import Arrivals
from engine.gateway.measure.ledger import Ledger, Meter
from engine.gateway.measure.metrics import Metrics
from engine.gateway.measure.outbox import Outbox
from engine.gateway.measure.recorder import Recorder
from engine.gateway.upstreams.embedded.connection import EmbeddedWorker
from engine.gateway.upstreams.embedded.generation import Generation
from engine.gateway.upstreams.embedded.pool import EmbeddedPool
from engine.gateway.upstreams.external.attempt import UpstreamError
from engine.gateway.upstreams.external.request import CHAT, COMPLETIONS, ProxiedRequest
from engine.gateway.upstreams.pool import Pool, Serve
from engine.knobs import DEFAULT_CLASS, PLANNER_CLASS, GatewayKnobs
from engine.lease import Lease
from engine.reports import Cursor, GatewayReport

_INLINE_BYTES = 8192  # a few milliseconds of tokenizing; anything longer, or a schema to compile, leaves the loop
_DRAIN_POLL_S = 0.02


class Gateway:
    def __init__(
        self,
        model_name: str,
        orders: Orders | None,
        workers: Sequence[EmbeddedWorker],
        planner_key: str | None,
        keys: Keys | None = None,
    ) -> None:
        self.model_name = model_name
        self.metrics = Metrics(lambda: sum(worker.info is not None for worker in workers) + len(self.pool.ready))
        self.draining = self.has_reported = False
        self.recorder: Recorder | None = None
        self.cors_origins: Sequence[str] = ()
        self._orders = orders
        self._lease = lease = Lease(GatewayKnobs())
        self.embedded = EmbeddedPool(workers, lambda: lease.value)
        self.pool = Pool(model_name, self.embedded, lambda: lease.value)
        self._classifier = Classifier(lambda: lease.value, planner_key, keys or Keys())
        self._gates = Gates(lambda: lease.value)
        self.arrivals = Arrivals()
        self._ledger, self._outbox = Ledger(), Outbox()
        self._generations: set[Generation] = set()
        self._threads = ThreadPoolExecutor(2, "tokenize")

    @property
    def has_workers(self) -> bool:
        return bool(self.embedded.workers or self.pool.workers)

    @property
    def body_bytes(self) -> int:
        return limits.EXTERNAL_BODY_BYTES if self.pool.workers else limits.BODY_BYTES

    def knobs(self) -> dict[str, Any]:
        return self._lease.value.model_dump()

    def configure(self, knobs: dict[str, Any], expires_s: float | None = None) -> None:
        wanted = GatewayKnobs.model_validate(knobs)
        self._lease.set(wanted, expires_s)
        if expires_s is None:
            classes = {DEFAULT_CLASS, PLANNER_CLASS, *wanted.classes}
            self._gates.keep_only(classes)
            self.metrics.keep_only(classes)

    def report(self, after: tuple[str, int] | None = None) -> GatewayReport:
        """What follows the cursor `after`; without one, what is new since the last call."""
        now, outbox = self.arrivals.now(), self._outbox
        heard = Cursor(*after) if after else outbox.cursor
        self.has_reported = True
        outbox.add(self._ledger.collect())
        in_flight, unclaimed = self._ledger.in_flight(), self._classifier.unclaimed(now)
        return GatewayReport(now, outbox.after(heard), in_flight, unclaimed, outbox.cursor, list(self.arrivals.pauses))

    async def drain(self) -> None:
        """Take no new request, give the open ones a little time, and end the rest with an error."""
        self.draining = True
        deadline = time.monotonic() + limits.DRAIN_S
        while self._gates.open_requests and time.monotonic() < deadline:
            await asyncio.sleep(_DRAIN_POLL_S)
        for generation in self._generations:
            generation.fail(_shutting_down())
        self.pool.fail(_shutting_down())

    def authenticate(self, request: web.Request) -> Holder | None:
        return self._classifier.holder(request.headers)

    async def complete(self, request: web.Request, kind: type[ChatBody | CompletionBody]) -> web.StreamResponse:
        arrived_at = self.arrivals.of(request)
        holder = self.authenticate(request)
        traffic_class = self._classifier.classify(holder, request.headers, arrived_at)
        meter = Meter(self._ledger, self.metrics.of(traffic_class), traffic_class, arrived_at)
        fate: Fate = "invalid"  # until its body has come, a client that leaves has not waited for us
        try:
            data = await _receive(request)
            serve = await self._read(request, data, kind, holder, meter)
            fate = "hung_up"
            if self.draining:
                raise _shutting_down()
            with self._gates.admit(traffic_class, time.monotonic()) as pacer:
                return await serve(pacer)
        except UpstreamError as error:
            fate = error.fate
            return web.Response(body=error.data, status=error.status, headers=error.headers)
        except ApiError as error:
            fate = error.fate
            return error_response(error)
        except ConnectionError:
            return web.Response(status=499)  # nobody is there to read it
        except Exception:
            fate = "failed"
            raise
        finally:
            gave_up_in_a_pause = fate == "hung_up" and self.arrivals.is_catching_up()
            meter.close("failed" if gave_up_in_a_pause else fate)

    async def _read(
        self,
        request: web.Request,
        data: bytes,
        kind: type[ChatBody | CompletionBody],
        holder: Holder | None,
        meter: Meter,
    ) -> Serve:
        """Raises an ApiError if no worker could take such a body."""
        if not self.pool.workers:
            return self._for_embedded(request, data, kind, holder, meter)
        path, tenant = CHAT if kind is ChatBody else COMPLETIONS, holder.tenant if holder else None
        proxied, embedded = ProxiedRequest(path, read_body(data, dict), tenant, self.pool.secret), None
        own_model = (await self.pool.resolve(proxied.body.get("model"))).embedded
        if self.embedded.workers and own_model and not proxied.has_media and len(data) <= limits.BODY_BYTES:
            try:
                embedded = self._for_embedded(request, data, kind, holder, meter)
            except ApiError as error:
                if not error.is_unsupported:
                    raise
        return partial(self.pool.serve, request, proxied, meter, embedded, self.recorder)

    def _for_embedded(
        self,
        request: web.Request,
        data: bytes,
        kind: type[ChatBody | CompletionBody],
        holder: Holder | None,
        meter: Meter,
    ) -> Serve:
        body = read_request(data, kind)
        if holder:  # no key may learn from the cache what another has sent
            body.cache_salt = f"{holder.tenant}/{body.cache_salt or ''}"
        return partial(self._serve, request, body, len(data), meter)

    async def _serve(
        self, request: web.Request, body: ChatBody | CompletionBody, size_bytes: int, meter: Meter, pacer: Pacer
    ) -> web.StreamResponse:
        context_tokens = self.embedded.context_tokens()
        if self._orders is None or context_tokens is None:
            raise self.embedded.no_worker()
        order = await self._order(self._orders, body, size_bytes, context_tokens)
        vocabulary = self._orders.vocabulary
        generation = Generation(order, vocabulary, meter, pacer)
        self._generations.add(generation)
        try:
            generation.start(self.embedded)
            reply = (
                ChatReply(self.model_name, vocabulary, body)
                if isinstance(body, ChatBody)
                else CompletionReply(self.model_name, vocabulary, body, order)
            )
            if order.stream:
                return await send_stream(request, generation, reply, body.streams_usage)
            return await send_whole(request, generation, reply)
        finally:
            generation.abort()  # a hang-up cancels this task, and so arrives here
            self._generations.remove(generation)
            if self.recorder:
                self.recorder.add(order.tenant, order.prompts, order.n, meter)

    async def _order(self, orders: Orders, body: ChatBody | CompletionBody, size_bytes: int, context: int) -> Order:
        if size_bytes <= _INLINE_BYTES and not needs_compiling(body):
            return orders.make(body, context)
        return await asyncio.get_running_loop().run_in_executor(self._threads, orders.make, body, context)


async def _receive(request: web.Request) -> bytes:
    too_large = f"the body is over the limit of {request.client_max_size} bytes"
    if (request.content_length or 0) > request.client_max_size:
        raise ApiError(413, "invalid", too_large)
    try:
        async with asyncio.timeout(limits.BODY_WAIT_S):
            data = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise ApiError(413, "invalid", too_large) from None
    except web.RequestPayloadError:
        raise invalid("the body does not match its Content-Encoding or Transfer-Encoding") from None
    except TimeoutError:
        raise ApiError(408, "invalid", f"the body did not arrive within {limits.BODY_WAIT_S} s") from None
    if len(data) > limits.BODY_BYTES and data.count(b",") > limits.JSON_COMMAS:  # so many values would stall streams
        raise ApiError(413, "invalid", f"the body has more than {limits.JSON_COMMAS} commas")
    return data


def _shutting_down() -> ApiError:
    return unavailable("the gateway is shutting down", "shutting_down")
