"""One external worker in the gateway: its knobs, its queue, and what its requests have shown of it."""

import asyncio
import time
from collections import Counter
from typing import Protocol

from engine.gateway import limits
from engine.gateway.errors import ApiError, unavailable
from engine.gateway.upstreams.embedded.connection import FIRST_TOKEN_S
from engine.gateway.upstreams.external.answers import measured
from engine.gateway.upstreams.external.events import Json, Usage
from engine.gateway.upstreams.external.monitor import Monitor
from engine.gateway.upstreams.external.request import Errand
from engine.gateway.upstreams.external.server import Address, Server
from engine.gateway.upstreams.external.slots import Slots
from engine.gateway.upstreams.external.steps import StepWatch
from engine.gateway.upstreams.prefixes import MOST_INDEXED, PrefixIndex
from engine.knobs import BLOCK_TOKENS, ClassKnobs
from engine.lease import Lease
from engine.scheduler.admission_queue import AdmissionQueue, QueueEntry
from engine.servers.kinds import ExternalKnobs

SILENCE_S = 10.0  # after which a request ends, if its server is out
_SHORT_UNITS = 64  # the tokens of a shorter prompt are mostly the template's
_LEARNING = 0.2
_PLAIN = ClassKnobs()


class Guest(Protocol):
    @property
    def heard_at(self) -> float | None:
        """From the server. None until something has been sent to it."""

    def fail(self, error: ApiError) -> None: ...


class ExternalWorker:
    """Make it inside the event loop."""

    def __init__(self, address: Address, key: str | None, cluster_model: str) -> None:
        self.name, self.server = address.name, Server(address, key)
        self.lease = Lease(ExternalKnobs())
        self.monitor = Monitor(self.server, cluster_model, self._on_change, lambda: self.queue.slots)
        self.queue = AdmissionQueue(lambda name: self.lease.value.of(name))
        self.steps, self.prefixes, self.slots = StepWatch(), PrefixIndex(), Slots(0)
        self.computed = PrefixIndex()  # like `prefixes`, in the server's own tokens, of what could be sliced
        self.guests: set[Guest] = set()
        self.counts: Counter[str] = Counter()  # since the last report
        self._granted: dict[QueueEntry, asyncio.Future[None]] = {}
        self._rulers: dict[str, tuple[float, float]] = {}  # by route: the template's tokens, and those of each unit

    @property
    def seats(self) -> int | None:
        """None if nobody says how many requests it runs at once. Then it keeps its own queue."""
        return self.server.address.max_running or self.monitor.settings.max_running

    @property
    def can_slice(self) -> bool:
        findings = self.monitor.findings
        if self.server.address.engine == "llama.cpp":
            return findings.reuses_prefixes and bool(self.slots)
        return bool(findings.block_tokens)

    @property
    def slice_unit(self) -> int:
        return self.monitor.findings.block_tokens or 1

    @property
    def slicing(self) -> bool:
        return self.can_slice and any(own.chunk < _PLAIN.chunk for own in self.lease.value.classes.values())

    @property
    def chooses_slots(self) -> bool:
        return self.slicing and bool(self.slots) and not self.monitor.findings.restores_prefixes

    @property
    def priority_sign(self) -> int:
        """0 if requests are to carry none."""
        stated = self.monitor.settings.priority_sign
        return self.server.kind.priority_sign * self.monitor.findings.takes_priority if stated is None else stated

    @property
    def load(self) -> int:
        return len(self.guests) + self.monitor.strangers

    @property
    def token_s(self) -> float:
        longest = max(self.monitor.findings.steps, key=lambda step: step.tokens, default=None)
        return longest.seconds / longest.tokens if longest else FIRST_TOKEN_S

    @property
    def prefill_s(self) -> float:
        """About how long the prompts that are now at the server will take."""
        return self.token_s * sum(queue.granted for queue in self.queue.classes.values())

    @property
    def cache_blocks(self) -> int:
        """A guess from above."""
        context, spills = self.monitor.settings.context_tokens, self.monitor.findings.restores_prefixes
        return context * self.seats // BLOCK_TOKENS if context and self.seats and not spills else MOST_INDEXED

    def tokens_of(self, errand: Errand) -> int:
        template, each = self._rulers.get(errand.path, (0, 1)) if errand.is_text else (0, 1)
        return max(round(template + each * errand.size), 1)

    def uncached(self, errand: Errand) -> int:
        findings = self.monitor.findings
        forgets = findings.counts_cached and not findings.reuses_prefixes
        share = 0 if forgets else self.prefixes.match(errand.blocks) / max(errand.size, 1)
        return max(round(self.tokens_of(errand) * (1 - share)), 1)

    def remember(self, errand: Errand) -> None:
        self.prefixes.add(errand.blocks, self.cache_blocks)

    def learn(self, errand: Errand, usage: Usage) -> None:
        self.counts.update(prompt_tokens=usage.prompt_tokens, cached_tokens=usage.cached_tokens or 0)
        if errand.is_text and errand.sequences == 1 and not errand.has_media:
            template, each = self._rulers.get(errand.path, (0, 1))
            error = (usage.prompt_tokens - self.tokens_of(errand)) * (_LEARNING if errand.path in self._rulers else 1)
            short = errand.size < _SHORT_UNITS
            self._rulers[errand.path] = (template + error, each) if short else (template, each + error / errand.size)

    def body_for(self, errand: Errand, traffic_class: str, model: str) -> Json:
        """The client's own, but for what the gateway decides."""
        body = errand.body | {"model": model}
        body.pop("priority", None)  # or a client could outrank its class
        if sign := self.priority_sign:
            body["priority"] = sign * (self.lease.value.of(traffic_class).priority - _PLAIN.priority)
        if errand.salt and self.server.kind.salts:
            body["cache_salt"] = errand.salt
        return measured(body, errand, self.server.kind)

    async def turn(self, entry: QueueEntry) -> None:
        """Wait until an entry that is in the queue has its grant."""
        granted = self._granted[entry] = asyncio.get_running_loop().create_future()
        try:
            self.admit()
            await granted
        finally:
            del self._granted[entry]

    def admit(self) -> None:
        """Call it whenever an entry or a knob has changed."""
        if not (self.monitor.fault or self.monitor.measuring):
            for entry in self.queue.admit(self.seats or limits.OPEN_REQUESTS):
                if not self._granted[entry].done():
                    self._granted[entry].set_result(None)

    def lost(self, cause: str) -> ApiError:
        return unavailable(f"worker {self.name} was lost: {cause}; send the request again", "worker_lost")

    def _on_change(self) -> None:
        """A server that is out may still finish what it has begun."""
        if fault := self.monitor.fault:
            self.prefixes, self.computed, silent_since = PrefixIndex(), PrefixIndex(), time.monotonic() - SILENCE_S
            for guest in list(self.guests):
                if guest.heard_at is None or guest.heard_at < silent_since:
                    guest.fail(self.lost(fault))
        elif self.server.address.engine == "llama.cpp" and len(self.slots) != self.monitor.settings.max_running:
            self.slots = Slots(self.monitor.settings.max_running or 0)
        self.admit()
