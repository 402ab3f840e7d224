"""The control socket of an external worker. It answers the same calls as an embedded worker's."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from engine.gateway.upstreams.external.catalog import Catalog
from engine.gateway.upstreams.external.worker import ExternalWorker
from engine.reports import ClassLoad, FormatProfile, StepSample, WorkerInfo, WorkerReport
from engine.servers.kinds import ExternalKnobs
from engine.servers.reports import ServerInfo

_NO_STEPS = [StepSample(1, 1, 1, 1e-6)]
_LIVE_STEPS = 64  # make the profile of a server that could not be probed
_TIMER_SLACK_S = 0.01


class ControlHandler:
    def __init__(self, worker: ExternalWorker, has_keys: Callable[[], bool], catalog: Callable[[], Catalog]) -> None:
        self._catalog = catalog
        self._worker, self._monitor, self._server, self._has_keys = worker, worker.monitor, worker.server, has_keys
        self._live: deque[StepSample] = deque(maxlen=_LIVE_STEPS)
        self._seen_running = 0  # the most, while others waited

    def methods(self) -> dict[str, Callable[..., object]]:
        return {
            "info": self._first_info,
            "knobs": lambda: self._worker.lease.value.model_dump(),
            "configure": self._configure,
            "report": self._report,
        }

    async def _first_info(self) -> WorkerInfo:
        await self._monitor.checked.wait()
        return self._info()

    def _configure(self, knobs: dict[str, Any], expires_s: float | None = None) -> None:
        self._worker.lease.set(ExternalKnobs.model_validate(knobs), expires_s)
        self._worker.admit()
        if expires_s is not None:
            asyncio.get_running_loop().call_later(expires_s + _TIMER_SLACK_S, self._worker.admit)

    def _report(self) -> WorkerReport:
        worker, load = self._worker, self._monitor.load
        steps, busy_s = worker.steps.take(), worker.busy.take(time.monotonic())
        if len(self._live) < _LIVE_STEPS:
            self._live.extend(steps)
        worker.learn_speed(self._profile(), steps)
        if load and load.waiting:
            self._seen_running = max(self._seen_running, load.running or 0)
        classes = {name: ClassLoad(busy_s=seconds) for name, seconds in busy_s.items()}
        for name, queue in worker.queue.classes.items():
            own = classes.setdefault(name, ClassLoad())
            own.running, own.waiting = queue.slots, len(queue.waiting)
        report = WorkerReport(worker.lease.value.key, steps, classes, 0, 0, info=self._info(), server=load)
        report.prompt_tokens, report.cached_tokens = worker.counts["prompt_tokens"], worker.counts["cached_tokens"]
        worker.counts.clear()
        return report

    def _profile(self) -> list[StepSample]:
        """A server that could not be timed when it came up is known by its first live steps."""
        return self._monitor.probed.steps or (list(self._live) if len(self._live) == _LIVE_STEPS else [])

    def _info(self) -> WorkerInfo:
        worker, settings, probed = self._worker, self._monitor.settings, self._monitor.probed
        address, kind = self._server.address, self._server.kind
        steps = self._profile()
        stated = {"max_running": worker.slots, "token_budget": address.token_budget or settings.token_budget}
        unsaid = settings.priority_sign is None and probed.takes_priority
        server = ServerInfo(
            engine=address.engine,
            url=self._server.url,
            fault=self._monitor.fault,
            measured=bool(steps),
            max_running=worker.slots or self._seen_running or kind.max_running,
            token_budget=stated["token_budget"] or kind.token_budget,
            assumed=tuple(knob for knob, value in stated.items() if not value),
            by_priority=None if unsaid else bool(worker.priority_sign),
            slices=worker.can_slice,
            counts_cached=probed.counts_cached,
            chunk=probed.chunk,
            slice_unit=worker.slice_unit,
            replicas=settings.replicas,
            attention_ranks=settings.attention_ranks,
        )
        return WorkerInfo(
            model=settings.model,
            role="both",
            device="external",
            backend=address.engine,
            context_tokens=settings.context_tokens or 0,
            device_blocks=0,
            kv_address=None,
            profiles=[FormatProfile({}, 0.0, 0.0, 0, 1, steps or _NO_STEPS)],  # with no blocks, a token's size is moot
            notes=list(self._notes(server)),
            server=server,
        )

    def _notes(self, server: ServerInfo) -> Iterator[str]:
        kind = self._server.kind
        if server.fault:
            return
        yield from self._catalog().notes(self._worker)
        if not (server.measured or self._monitor.measuring or kind.is_opaque):
            yield "it could not be timed with /v1/completions, so planning waits until traffic has shown its speed"
        if self._monitor.shows_metrics is False:
            way_out = f"; start it with {kind.metrics_flag}" * bool(kind.metrics_flag)
            yield f"it shows no metrics, so requests that bypass the gateway are not seen{way_out}"
        if self._monitor.probed.steps and not server.counts_cached and kind.cached_flag:
            yield f"it does not count cached tokens, so cache_hit_rate is unknown; start it with {kind.cached_flag}"
        if self._has_keys() and not (kind.salts or kind.is_opaque):
            yield f"{server.engine} shares its prefix cache among all API keys"
