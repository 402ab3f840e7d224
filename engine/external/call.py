"""One request's stay at one external server: its turn, the slices of its prompt, the request itself, and the answer."""

import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager

import aiohttp

from engine.external import slots
from engine.external.errand import NAMED_UNITS, Errand
from engine.external.events import Event, Json, index_of, read_events, read_object, says_something, usage_of
from engine.external.server import read_all
from engine.external.turns import Ticket
from engine.external.worker import ExternalWorker
from engine.gateway.errors import ApiError, Fate
from engine.gateway.prefixes import block_ids

MOST_ANSWER_BYTES = 256 * 2**20
TRACING_HEADERS = ("traceparent", "tracestate", "X-Request-Id")


class Verbatim(ApiError):
    """The server's own error, for the client as it came."""

    def __init__(self, status: int, data: bytes, headers: Mapping[str, str]) -> None:
        fate: Fate = "shed" if status == 429 else "invalid" if status < 500 else "failed"
        super().__init__(status, fate, "the server refused the request")
        self.data = data
        self.headers = {name: headers[name] for name in ("Content-Type", "Retry-After") if name in headers}


class Call:
    def __init__(self, worker: ExternalWorker, errand: Errand, traffic_class: str) -> None:
        self._worker, self._errand, self._class = worker, errand, traffic_class
        self.heard_at: float | None = None
        self.cached_tokens: int | None = None  # before any slice of its own was
        self._tokens = worker.tokens_of(errand)
        self._ticket = Ticket(traffic_class, worker.uncached(errand), errand.sequences)
        self._lengths: dict[int, int] = {}  # of each choice so far
        worker.remember(errand)

    async def events(self, headers: Mapping[str, str]) -> AsyncGenerator[list[Event], None]:
        """Close it when done. A whole answer is one event. Raises a Verbatim, or aiohttp.ClientError."""
        worker, ticket, slot = self._worker, self._ticket, None
        ticket.divisible = worker.slicing and slots.can_slice(self._errand)
        worker.turns.add(ticket)
        try:
            await worker.turn(ticket)
            body = worker.body_for(self._errand, self._class)
            if worker.chooses_slots and ticket.sequences == 1 and "id_slot" not in body:
                slot = worker.slots.take(self._errand.blocks)
            if slot:
                body["id_slot"] = slot.number
            else:
                worker.slots.forget()
            await self._send_ahead(slot, body["model"])
            tracing = {name: headers[name] for name in TRACING_HEADERS if name in headers and headers[name].isascii()}
            with self._at_the_server():
                async with await worker.server.post(self._errand.path, body, tracing) as response:
                    await self._check(response)
                    if response.content_type != "text/event-stream":
                        data = await read_all(response, MOST_ANSWER_BYTES)
                        yield [Event(data, read_object(data), is_whole=True)]
                        return
                    async for events in read_events(response):
                        self._watch(events)
                        yield events
        finally:
            if slot:
                worker.slots.give_back(slot)
            worker.turns.remove(ticket)
            worker.admit()

    async def _check(self, response: aiohttp.ClientResponse) -> None:
        """A refused key is the gateway's, and the client must not take it for its own."""
        if response.status == 401:
            self._worker.monitor.take_out(self._worker.server.key_complaint)
            raise self._worker.lost("it refuses the gateway's key")
        if response.status >= 400:
            raise Verbatim(response.status, await read_all(response), response.headers)
        if response.status != 200:
            raise self._worker.lost(f"it answered HTTP {response.status}")

    async def _send_ahead(self, slot: slots.Slot | None, model: str) -> None:
        """Returns with a grant for all that is left of the prompt."""
        worker, ticket = self._worker, self._ticket
        self.heard_at, tokens = time.monotonic(), list[int]()
        if ticket.divisible and 2 * self._tokens > worker.lease.value.of(self._class).chunk:
            tokens = await slots.tokenize(worker.server, self._errand, model)
        blocks = block_ids(b"", "", tokens[:NAMED_UNITS])
        done = slots.common(slot.tokens, tokens) if slot else worker.computed.match(blocks)
        if slot:
            slot.tokens = tokens[:done]
        if not 0 < len(tokens) < (worker.monitor.settings.context_tokens or 2**31):  # too long a one is refused
            return
        self._tokens, wasted = len(tokens), 0
        worker.turns.again(ticket, len(tokens) - done)
        await worker.turn(ticket)
        while ticket.grant < ticket.tokens:
            wasted += max(done - await self._send_slice(tokens[: done + ticket.grant], slot, model), 0)
            ticket.divisible = wasted < len(tokens)  # a server that keeps losing the slices gets the rest whole
            done += ticket.grant
            worker.turns.again(ticket, len(tokens) - done)
            await worker.turn(ticket)
        worker.computed.add(blocks, worker.cache_blocks)
        if slot:
            slot.tokens = tokens

    async def _send_slice(self, tokens: list[int], slot: slots.Slot | None, model: str) -> int:
        """Returns how many of the tokens the server had."""
        body: Json = {"model": model, "prompt": tokens, "n_predict": 1, "cache_prompt": True}
        body |= {"id_slot": slot.number} if slot else {}
        with self._at_the_server():
            usage = usage_of(await self._worker.server.ask("/completion", body))
            cached = (usage and usage.cached_tokens) or 0
            self._worker.steps.token((self, 0), self._class, max(len(tokens) - cached, 1), cached, time.monotonic())
        if self.cached_tokens is None:
            self.cached_tokens = cached
        if slot:
            slot.tokens = tokens
        return cached

    @contextmanager
    def _at_the_server(self) -> Iterator[None]:
        self.heard_at = time.monotonic()
        self._worker.steps.called(self.heard_at)
        try:
            yield
        finally:
            self._worker.steps.returned()

    def _watch(self, events: list[Event]) -> None:
        worker, ticket = self._worker, self._ticket
        now = self.heard_at = time.monotonic()
        for event in events:
            for choice in event.choices:
                index = index_of(choice)
                if says_something(choice) and index < ticket.sequences:
                    computed = max(ticket.tokens, 1)
                    length = self._lengths[index] = self._lengths.get(index, self._tokens - 1) + 1
                    worker.steps.token((self, index), self._class, computed, max(length - computed, 0), now)
                    if ticket.grant:
                        worker.turns.answered(ticket)
                        worker.admit()
