"""Keeps track of one external server: whether it is up, how it was started, how fast it is, and its own metrics."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import fmean

import msgspec

from engine.gateway.upstreams.external.probe import ProbeResult, probe
from engine.gateway.upstreams.external.server import ServerClient, ServerFault
from engine.gateway.upstreams.external.settings import ServerSettings, read_models, read_settings
from engine.servers.reports import ServerLoad

CHECK_S = 1.0
FAILED_CHECKS = 2  # in a row, take it out
RETIME_S = 30.0  # and twice as long each time
MODELS_WAIT_S = 1.0  # that a request waits for a fresh list of models
_SETTINGS_EVERY = 5  # checks; it may have been restarted with other flags between two
_OPAQUE_EVERY = 30  # checks, between two questions to a provider that is up
_SCRAPE_S, _RESCRAPE_S = 2.0, 30.0
log = logging.getLogger(__name__)


class Monitor:
    """`changed` is called after the settings were read, and after every check that finds the server out.

    `sent` returns how many of the server's requests are the gateway's.
    """

    def __init__(
        self, server: ServerClient, cluster_model: str, changed: Callable[[], None], sent: Callable[[], int]
    ) -> None:
        self.fault: str | None = "it has not been asked yet"
        self.measuring = False
        self.checked = asyncio.Event()  # it has been measured, or found to be down
        self.settings, self.probed = ServerSettings(), ProbeResult()
        self.load: ServerLoad | None = None
        self.bypassing = 0  # its requests that did not come through the gateway
        self.shows_metrics: bool | None = None
        self._server, self._changed, self._sent = server, changed, sent
        self._cluster_model = cluster_model
        self._counters = (0.0, 0.0)
        self._models_lock, self._models_asked_at = asyncio.Lock(), 0.0
        self._retime_s, self._retime_at = RETIME_S, 0.0
        self._saved_probe = Path(server.address.control).with_suffix(".timed")  # so that a crash costs no new probe
        self._last_seen = Path(server.address.last_seen) if server.address.last_seen else None
        for path in filter(None, (self._last_seen, self._saved_probe)):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                saved = msgspec.json.decode(path.read_bytes(), type=tuple[str, ServerSettings, ProbeResult])
                if saved[0] == server.url:
                    _, self.settings, self.probed = saved

    def take_out(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("worker %s is out: %s", self._server.address.name, fault)
        self.fault, self.load = fault, None
        self._changed()

    async def refresh_models(self) -> None:
        """Concurrent callers share one question. If the server does not answer in time, the last list stands."""
        if self.fault or not (self._server.kind.loads_adapters or self.settings.is_router):
            return
        called_at = time.monotonic()
        with contextlib.suppress(ServerFault, TimeoutError):
            async with asyncio.timeout(MODELS_WAIT_S), self._models_lock:
                if self._models_asked_at <= called_at:
                    asked_at = time.monotonic()
                    listed = await read_models(self._server, self._cluster_model)
                    self._models_asked_at = asked_at
                    self.settings = replace(self.settings, models=listed.models, adapters=listed.adapters)

    async def run(self) -> None:
        try:
            await asyncio.gather(self._check(), self._scrape())
        finally:
            self._saved_probe.unlink(missing_ok=True)

    async def _check(self) -> None:
        failures = 0
        every = _OPAQUE_EVERY if self._server.kind.is_opaque else _SETTINGS_EVERY
        for number in count():
            try:
                if self.fault or failures or not number % every:
                    await self._inspect()
                else:
                    await self._server.check_health()
                failures = 0
            except Exception as error:  # whatever it answers, it is asked again
                failures += 1
                if self.fault or failures >= FAILED_CHECKS:
                    self.take_out(
                        str(error) if isinstance(error, ServerFault) else f"its answer caused {type(error).__name__}"
                    )
            self.checked.set()
            await asyncio.sleep(CHECK_S)

    async def _inspect(self) -> None:
        """Reads the settings, and probes a server that is new or may have been restarted with flags that it hides.

        Requests wait for that probe, or go elsewhere. A probe that could not finish is repeated when it is idle.
        """
        settings = await read_settings(self._server, self._cluster_model, self.settings)
        await self._server.check_health()
        if self._server.kind.is_opaque:  # it is sent nothing that no client asked for
            self.settings, self.fault = settings, None
            self._changed()
            return
        is_new = settings.at_launch != self.settings.at_launch or bool(self.fault and not self.probed.steps)
        is_back = bool(self.fault) and self.checked.is_set() and not self._sent()
        self.settings, self.fault, self.measuring = settings, None, is_new or is_back
        is_idle = not (self._sent() or self.bypassing) and time.monotonic() >= self._retime_at
        if is_new and self._last_seen:
            self._save(self._last_seen, ProbeResult())  # its speed and flags may differ by the next start
        try:
            if is_new or is_back:
                await self._measure(is_first=True, known=None if is_new else self.probed)
            elif is_idle and not self.probed.complete:
                await self._measure(is_first=False)
        finally:
            self.measuring = False
            self._changed()

    async def _measure(self, is_first: bool, known: ProbeResult | None = None) -> None:
        server, settings = self._server, self.settings
        slots = settings.max_running or server.address.max_running or server.kind.max_running
        found = await probe(server, settings.model, slots, settings.context_tokens, known)
        self.probed = found if is_first or found.complete else self.probed
        self._retime_s = RETIME_S if is_first else 2 * self._retime_s
        self._retime_at = time.monotonic() + self._retime_s
        self._save(self._saved_probe, self.probed)

    def _save(self, path: Path, probed: ProbeResult) -> None:
        with contextlib.suppress(OSError):
            path.write_bytes(msgspec.json.encode((self._server.url, self.settings, probed)))

    async def _scrape(self) -> None:
        await self.checked.wait()
        while self._server.kind.metrics:
            if self._lets_it_sleep:
                self.load = None
            elif not self.fault:
                ours = self._sent()
                try:
                    gauges = await self._server.gauges(self.settings.query)
                    self.shows_metrics, self.load = bool(gauges), self._read(gauges) if gauges else None
                except ServerFault:
                    self.load = None
                everyone = (self.load.running or 0) + (self.load.waiting or 0) if self.load else 0
                self.bypassing = max(everyone - max(ours, self._sent()), 0)
            await asyncio.sleep(_RESCRAPE_S if self.shows_metrics is False else _SCRAPE_S)

    @property
    def _lets_it_sleep(self) -> bool:
        """A server that may sleep is asked for its metrics once, and then only while it is known to have work."""
        return self._server.kind.may_sleep and self.shows_metrics is not None and not (self._sent() or self.bypassing)

    def _read(self, gauges: dict[str, list[float]]) -> ServerLoad:
        running, waiting = (round(sum(gauges[name])) if gauges.get(name) else None for name in ("running", "waiting"))
        kv_used, hit_rate = (fmean(gauges[name]) if gauges.get(name) else None for name in ("kv_used", "hit_rate"))
        before, self._counters = self._counters, (sum(gauges.get("hits", ())), sum(gauges.get("queries", ())))
        hits, queries = (now - then for now, then in zip(self._counters, before, strict=True))
        if queries > 0 and hits >= 0:
            hit_rate = hits / queries
        elif "queries" in gauges and self.load:
            hit_rate = self.load.hit_rate
        return ServerLoad(running, waiting, kv_used, hit_rate)
