"""Keeps track of one external server: whether it is up, how it was started, how fast it is, and its own metrics."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import fmean

import msgspec

from engine.gateway.upstreams.external.probe import Findings, probe
from engine.gateway.upstreams.external.server import Fault, Server
from engine.gateway.upstreams.external.settings import Settings, read_settings
from engine.servers.reports import ServerLoad

CHECK_S = 1.0
FAILED_CHECKS = 2  # in a row, take it out
RETIME_S = 30.0  # and twice as long each time
_SETTINGS_EVERY = 5  # checks; it may have been restarted with other flags between two
_SCRAPE_S, _RESCRAPE_S = 2.0, 30.0
log = logging.getLogger(__name__)


class Monitor:
    """`changed` is called when it comes up, and after every check that finds it out.

    `sent` says how many of its requests are the gateway's.
    """

    def __init__(
        self, server: Server, cluster_model: str, changed: Callable[[], None], sent: Callable[[], int]
    ) -> None:
        self.fault: str | None = "it has not been asked yet"
        self.measuring = False
        self.looked = asyncio.Event()  # it has been measured, or found to be down
        self.settings, self.findings = Settings(), Findings()
        self.load: ServerLoad | None = None
        self.strangers = 0  # its requests that did not come through the gateway
        self.shows_metrics: bool | None = None
        self._server, self._changed, self._sent = server, changed, sent
        self._cluster_model = cluster_model
        self._counters = (0.0, 0.0)
        self._retime_s, self._retime_at = RETIME_S, 0.0
        self._kept = Path(server.address.control).with_suffix(".timed")  # so that a crash costs no new probe
        with contextlib.suppress(OSError, msgspec.DecodeError):
            url, settings, findings = msgspec.json.decode(self._kept.read_bytes(), type=tuple[str, Settings, Findings])
            if url == server.url:
                self.settings, self.findings = settings, findings

    def take_out(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("worker %s is out: %s", self._server.address.name, fault)
        self.fault, self.load = fault, None
        self._changed()

    async def run(self) -> None:
        try:
            await asyncio.gather(self._check(), self._scrape())
        finally:
            self._kept.unlink(missing_ok=True)

    async def _check(self) -> None:
        failures = 0
        for number in count():
            try:
                doubtful = self.fault or failures or not number % _SETTINGS_EVERY
                await (self._meet() if doubtful else self._server.check_health())
                failures = 0
            except Exception as error:  # whatever it answers, it is asked again
                failures += 1
                if self.fault or failures >= FAILED_CHECKS:
                    self.take_out(
                        str(error) if isinstance(error, Fault) else f"its answer caused {type(error).__name__}"
                    )
            self.looked.set()
            await asyncio.sleep(CHECK_S)

    async def _meet(self) -> None:
        """Requests wait for a new server to be measured, or go elsewhere. One that was too busy is tried when quiet.

        One that is back with none of our requests may have been restarted, with flags that its settings do not show.
        """
        settings = await read_settings(self._server, self._cluster_model, self.settings)
        await self._server.check_health()
        new = settings.base != self.settings.base or bool(self.fault and not self.findings.steps)
        back = bool(self.fault) and self.looked.is_set() and not self._sent()
        self.settings, self.fault, self.measuring = settings, None, new or back
        quiet = not (self._sent() or self.strangers) and time.monotonic() >= self._retime_at
        try:
            if new or back:
                await self._measure(anew=True, known=None if new else self.findings)
            elif quiet and not self.findings.complete:
                await self._measure(anew=False)
        finally:
            self.measuring = False
            self._changed()

    async def _measure(self, anew: bool, known: Findings | None = None) -> None:
        server, settings = self._server, self.settings
        seats = settings.max_running or server.address.max_running or server.kind.max_running
        found = await probe(server, settings.model, seats, settings.context_tokens, known)
        self.findings = found if anew or found.complete else self.findings
        self._retime_s = RETIME_S if anew else 2 * self._retime_s
        self._retime_at = time.monotonic() + self._retime_s
        with contextlib.suppress(OSError):
            self._kept.write_bytes(msgspec.json.encode((server.url, settings, self.findings)))

    async def _scrape(self) -> None:
        await self.looked.wait()
        while True:
            if self._should_rest:
                self.load = None
            elif not self.fault:
                ours = self._sent()
                try:
                    gauges = await self._server.gauges(self.settings.query)
                    self.shows_metrics, self.load = bool(gauges), self._read(gauges) if gauges else None
                except Fault:
                    self.load = None
                everyone = (self.load.running or 0) + (self.load.waiting or 0) if self.load else 0
                self.strangers = max(everyone - max(ours, self._sent()), 0)
            await asyncio.sleep(_RESCRAPE_S if self.shows_metrics is False else _SCRAPE_S)

    @property
    def _should_rest(self) -> bool:
        """One that may sleep is asked for its metrics once, and then only while it is known to have work."""
        return self._server.kind.may_sleep and self.shows_metrics is not None and not (self._sent() or self.strangers)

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
