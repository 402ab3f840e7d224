"""One external worker in the gateway: its knobs, its queue, and what its requests have shown of it."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from engine.gateway import limits
from engine.gateway.errors import RequestError, unavailable
from engine.gateway.upstreams.embedded.connection import FIRST_TOKEN_S
from engine.gateway.upstreams.external.answers import measured
from engine.gateway.upstreams.external.busy import BusyTime
from engine.gateway.upstreams.external.events import Json, TokenCounts
from engine.gateway.upstreams.external.monitor import Monitor
from engine.gateway.upstreams.external.request import ProxiedRequest
from engine.gateway.upstreams.external.server import Address, ServerClient
from engine.gateway.upstreams.external.slots import SlotTable
from engine.gateway.upstreams.external.steps import StepEstimator
from engine.gateway.upstreams.prefixes import MOST_INDEXED, PrefixIndex
from engine.gateway.upstreams.routing import SEQUENCE_TOKENS, estimate_first_token_s
from engine.knobs import BLOCK_TOKENS, ClassKnobs
from engine.lease import Lease
from engine.reports import StepSample
from engine.scheduler.admission_queue import AdmissionQueue, QueueEntry
from engine.scheduler.predictor import StepPredictor
from engine.scheduler.step_time import fit
from engine.servers.kinds import ExternalKnobs

SILENCE_S = 10.0  # after which a request ends, if its server is out
_SHORT_UNITS = 64  # the tokens of a shorter prompt are mostly the template's
_LEARNING = 0.2
_PLAIN = ClassKnobs()


class InFlightRequest(Protocol):
    @property
    def heard_at(self) -> float | None:
        """When the server last answered. None until something has been sent to it."""

    def fail(self, error: RequestError) -> None: ...


class ExternalWorker:
    """Make it inside the event loop."""

    def __init__(self, address: Address, key: str | None, cluster_model: str) -> None:
        self.name, self.server = address.name, ServerClient(address, key)
        self.overflow_classes = address.overflow_classes
        self.lease = Lease(ExternalKnobs())
        self.monitor = Monitor(self.server, cluster_model, self._on_change, lambda: self.queue.slots)
        self.queue = AdmissionQueue(self.lease.value)
        self.steps, self.prefixes, self.slot_table = StepEstimator(), PrefixIndex(), SlotTable(0)
        self.busy = BusyTime()
        self.computed = PrefixIndex()  # like `prefixes`, in the server's own tokens, of what could be sliced
        self.in_flight: set[InFlightRequest] = set()
        self.counts: Counter[str] = Counter()  # since the last report
        self._granted: dict[QueueEntry, asyncio.Future[None]] = {}
        self._token_fits: dict[str, tuple[float, float]] = {}  # by route: the template's tokens, and those of each unit

    @property
    def slots(self) -> int | None:
        """How many requests the server runs at once. None if that is not stated; then the server does the queueing."""
        return self.server.address.max_running or self.monitor.settings.max_running

    @property
    def can_slice(self) -> bool:
        probed = self.monitor.probed
        if self.server.kind.caches_by_slot:
            return probed.reuses_prefixes and bool(self.slot_table)
        return bool(probed.block_tokens)

    @property
    def slice_unit(self) -> int:
        return self.monitor.probed.block_tokens or 1

    @property
    def slicing(self) -> bool:
        return self.can_slice and any(own.bounds_prefill for own in self.lease.value.classes.values())

    @property
    def chooses_slots(self) -> bool:
        return self.slicing and bool(self.slot_table) and not self.monitor.probed.restores_prefixes

    @property
    def priority_sign(self) -> int:
        """0 if requests are to carry none."""
        stated = self.monitor.settings.priority_sign
        return self.server.kind.priority_sign * self.monitor.probed.takes_priority if stated is None else stated

    @property
    def load(self) -> int:
        return len(self.in_flight) + self.monitor.bypassing

    @property
    def token_s(self) -> float:
        longest = max(self.monitor.probed.steps, key=lambda step: step.tokens, default=None)
        return longest.seconds / longest.tokens if longest else FIRST_TOKEN_S

    @property
    def prefill_s(self) -> float:
        """About how long the prompts that are now at the server will take."""
        return self.token_s * sum(queue.granted for queue in self.queue.classes.values())

    @property
    def cache_blocks(self) -> int:
        """An upper estimate."""
        context, spills = self.monitor.settings.context_tokens, self.monitor.probed.restores_prefixes
        return context * self.slots // BLOCK_TOKENS if context and self.slots and not spills else MOST_INDEXED

    def tokens_of(self, proxied: ProxiedRequest) -> int:
        template, each = self._token_fits.get(proxied.path, (0, 1)) if proxied.is_text else (0, 1)
        return max(round(template + each * proxied.size), 1)

    def uncached(self, proxied: ProxiedRequest) -> int:
        probed = self.monitor.probed
        forgets = probed.counts_cached and not probed.reuses_prefixes
        share = 0 if forgets else self.prefixes.match(proxied.blocks) / max(proxied.size, 1)
        return max(round(self.tokens_of(proxied) * (1 - share)), 1)

    def fits(self, proxied: ProxiedRequest) -> bool:
        return self.tokens_of(proxied) <= (self.monitor.settings.context_tokens or 2**31) * proxied.sequences

    def first_token_s(self, proxied: ProxiedRequest) -> float:
        queued = {name: own.backlog + SEQUENCE_TOKENS * own.requests for name, own in self.queue.classes.items()}
        bypassing = SEQUENCE_TOKENS * self.monitor.bypassing
        return estimate_first_token_s(queued, proxied.waits_for, bypassing + self.uncached(proxied), self.token_s)

    def remember(self, proxied: ProxiedRequest) -> list[int]:
        """Takes the prompt to be cached from now on, and returns those of its blocks that were not."""
        new_blocks = proxied.blocks[self.prefixes.match(proxied.blocks) // BLOCK_TOKENS :]
        self.prefixes.add(proxied.blocks, self.cache_blocks)
        return new_blocks

    def learn(self, proxied: ProxiedRequest, usage: TokenCounts) -> None:
        self.counts.update(prompt_tokens=usage.prompt_tokens, cached_tokens=usage.cached_tokens or 0)
        if self.server.kind.is_opaque:  # it is not probed
            self.monitor.probed.counts_cached |= usage.cached_tokens is not None
        if proxied.is_text and proxied.sequences == 1 and not proxied.has_media:
            template, each = self._token_fits.get(proxied.path, (0, 1))
            error = (usage.prompt_tokens - self.tokens_of(proxied)) * (
                _LEARNING if proxied.path in self._token_fits else 1
            )
            short = proxied.size < _SHORT_UNITS
            self._token_fits[proxied.path] = (
                (template + error, each) if short else (template, each + error / proxied.size)
            )

    def body_for(self, proxied: ProxiedRequest, traffic_class: str, model: str) -> Json:
        """The client's own, but for what the gateway decides."""
        body = proxied.body | {"model": model}
        body.pop("priority", None)  # or a client could outrank its class
        if sign := self.priority_sign:
            body["priority"] = sign * (self.lease.value.of(traffic_class).priority - _PLAIN.priority)
        if proxied.salt and self.server.kind.salts:
            body["cache_salt"] = proxied.salt
        return measured(body, proxied, self.server.kind)

    async def wait_for_grant(self, entry: QueueEntry) -> None:
        """Wait until an entry that is in the queue has its grant."""
        granted = self._granted[entry] = asyncio.get_running_loop().create_future()
        try:
            self.admit()
            await granted
        finally:
            del self._granted[entry]

    def admit(self) -> None:
        """Call it whenever an entry or a knob has changed."""
        if self.queue.knobs is not self.lease.value:
            self.queue.configure(self.lease.value)
        if not (self.monitor.fault or self.monitor.measuring):
            for entry in self.queue.admit(self.slots or limits.OPEN_SEQUENCES, time.monotonic()):
                if not self._granted[entry].done():
                    self._granted[entry].set_result(None)

    def learn_speed(self, profile: Sequence[StepSample], steps: Iterable[StepSample]) -> None:
        """From the steps that were timed when the server came up, and from those seen since the last call."""
        deadlines = self.queue.deadlines
        if profile and (model := fit(tuple(profile))) != deadlines.predictor.model:
            deadlines.predictor = StepPredictor(model)
        for step in steps:
            deadlines.predictor.learn(step)

    def lost(self, cause: str) -> RequestError:
        return unavailable(f"worker {self.name} was lost: {cause}; send the request again", "worker_lost")

    def _on_change(self) -> None:
        """A server that is out may still finish what it has begun."""
        if fault := self.monitor.fault:
            self.prefixes, self.computed = PrefixIndex(), PrefixIndex()
            self.slot_table.forget()
            silent_since = time.monotonic() - SILENCE_S
            for request in list(self.in_flight):
                if request.heard_at is None or request.heard_at < silent_since:
                    request.fail(self.lost(fault))
        elif self.server.address.engine == "llama.cpp" and len(self.slot_table) != self.monitor.settings.max_running:
            self.slot_table = SlotTable(self.monitor.settings.max_running or 0)
        self.learn_speed(self.monitor.probed.steps, ())
        self.admit()
