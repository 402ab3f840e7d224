"""The planner's language model: the one that the cluster serves, another one loaded on first need, or an endpoint."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from intent.cluster.models import DEFAULT_MODEL
from intent.cluster.schema import Cluster
from intent.cluster.workers import WorkerSpec
from intent.llm.client import Endpoint
from intent.llm.replies import EndpointError
from planner.model.site import Site
from planner.propose.llm.prompt import Message
from setpoint.access.endpoints import configured_endpoint
from setpoint.processes.cleanup import sweep
from setpoint.processes.machine import free_port
from setpoint.processes.manager import ProcessManager
from setpoint.processes.run_folder import PLANNER_FOLDER

_OWN_KV_BYTES = 256 * 2**20
log = logging.getLogger(__name__)


class OwnEngine:
    """A worker and a gateway for the planner alone, started by its first question."""

    def __init__(self, model: str, state: Path) -> None:
        self._model, self._state = model, state
        self._processes: ProcessManager | None = None
        self._loading = threading.Thread(target=self._load, name="planner-model", daemon=True)
        self._closing = threading.Event()
        self._endpoint: Endpoint | None = None

    def ask(self, messages: Sequence[Message], schema: dict[str, Any], timeout_s: float) -> str:
        if self._loading.ident is None:
            self._loading.start()
        if self._endpoint is None:
            raise EndpointError("is still loading" if self._loading.is_alive() else "failed to load")
        for event in self._processes.restarts() if self._processes else ():
            log.warning("of the planner's model, %s", event)
        return self._endpoint.ask(messages, schema, timeout_s)

    def _load(self) -> None:
        worker = WorkerSpec(name="planner", threads=1, device_tier_bytes=_OWN_KV_BYTES)
        try:
            self._state.mkdir(exist_ok=True)
            self._processes = ProcessManager(
                Cluster(model=self._model, workers=(worker,)), self._state, "127.0.0.1", free_port()
            )
            self._processes.start(self._closing.is_set)
            self._endpoint = Endpoint(f"{self._processes.inference_url}/v1", self._model, self._processes.planner_key)
        except Exception as error:
            log.error("the planner's model did not load, so search plans alone: %s", error)
            if self._processes:
                self._processes.stop()

    def close(self) -> None:
        self._closing.set()
        if self._loading.is_alive():
            self._loading.join(2)
        if self._processes:
            self._processes.stop()


class PlannerModel:
    """The advisor that suits the cluster as it is now."""

    def __init__(self, processes: ProcessManager, site: Site, state: Path) -> None:
        self._processes, self._state = processes, state
        self._advisor, self._choice = advisor_for(processes, site, state), _choice(site)

    def ask(self, messages: Sequence[Message], schema: dict[str, Any], timeout_s: float) -> str:
        return self._advisor.ask(messages, schema, timeout_s)

    def follow(self, site: Site) -> None:
        if _choice(site) != self._choice:
            self._advisor.close()
            self._advisor, self._choice = advisor_for(self._processes, site, self._state), _choice(site)

    def close(self) -> None:
        self._advisor.close()


def _choice(site: Site) -> tuple[str | None, bool]:
    """The planner's model, and whether the cluster serves it."""
    model = site.cluster.planner.model or _own_generator(site)
    return model, bool(site.workers) and model in site.pools


def advisor_for(processes: ProcessManager, site: Site, state: Path) -> Endpoint | OwnEngine:
    spec, (model, is_served) = processes.cluster.planner, _choice(site)
    sweep(state / PLANNER_FOLDER)  # a killed control plane's: it serves no client, and may never be asked again
    if endpoint := configured_endpoint(spec):
        return endpoint
    if model and is_served:
        verify = processes.certificate.pinned() if processes.certificate else True
        return Endpoint(f"{processes.inference_url}/v1", model, processes.planner_key, verify=verify)
    return OwnEngine(model or DEFAULT_MODEL, state / PLANNER_FOLDER)


def _own_generator(site: Site) -> str | None:
    """The first model that embedded workers generate text with. An external one may be huge, or cost money."""
    if not site.workers:
        return site.cluster.served[0].source
    pools = site.pools.items()
    return next((model for model, pool in pools if any(not each.is_encoder for each in pool.embedded.values())), None)
