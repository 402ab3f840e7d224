"""Which workers serve the model that a request names, and what each of them calls it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeGuard

from engine.gateway.errors import RequestError, unavailable
from engine.gateway.upstreams.external.worker import ExternalWorker


class ModelServers(NamedTuple):
    names: dict[ExternalWorker, str]  # workers that are out count too, so that no other model answers in their place
    embedded: bool  # it is the cluster's model, which embedded workers serve


class Catalog:
    """The cluster's model is served by the embedded workers and by the servers that list it.

    If there are none of either, every server is taken to serve it.
    """

    def __init__(self, cluster_model: str, workers: Sequence[ExternalWorker], has_embedded: bool) -> None:
        self._cluster_model = cluster_model
        self._known = {worker: worker.monitor.settings for worker in workers if worker.monitor.settings.model}
        self._never_up = [worker.name for worker in workers if worker not in self._known]
        self._default = self._listed(cluster_model)
        self._is_assumed = not (self._default or has_embedded)
        if self._is_assumed:
            self._default = {worker: settings.model for worker, settings in self._known.items()}

    def is_unlisted(self, name: object) -> bool:
        return self._is_other(name) and not self._servers_of_other(name)

    def servers_of(self, name: object) -> ModelServers:
        """An unlisted name means the cluster's model if that is known to be the only one, and else raises."""
        if not self._is_other(name):
            return ModelServers(self._default, embedded=True)
        if names := self._servers_of_other(name):
            return ModelServers(names, embedded=False)
        if self._never_up:
            raise unavailable(
                f"no worker that is up lists the model {name[:200]!r}, and {', '.join(self._never_up)} may serve it;"
                f" try again, or ask for {self._cluster_model}",
                "no_worker",
            )
        if len(self._default) < len(self._known):
            message = f"no worker serves the model {name[:200]!r}; there are {', '.join(self.parents())}"
            raise RequestError(404, "invalid", message, code="model_not_found", param="model")
        return ModelServers(self._default, embedded=True)

    def parents(self) -> dict[str, str | None]:
        """Every name to show to clients, with its base model if it is an adapter."""
        found: dict[str, str | None] = {self._cluster_model: None}
        renamed = set(self._default.values()) if len(set(self._default.values())) == 1 else set()
        for worker, settings in self._known.items():
            found |= {name: None for name in settings.models if name not in renamed}
            parent = self._cluster_model if worker in self._default else settings.model
            found |= dict.fromkeys(settings.adapters, parent)
        return found

    def notes(self, worker: ExternalWorker) -> Iterator[str]:
        settings, wanted = worker.monitor.settings, self._cluster_model
        if worker not in self._default:
            yield (
                f"it serves {settings.model}, so it gets no request for {wanted};"
                f" if they are one model, start it with {worker.server.kind.name_flag} {wanted}"
            )
        elif self._is_assumed and (len(set(self._default.values())) > 1 or settings.is_router):
            yield f"no worker lists {wanted}, so its {settings.model} answers for that name and any unknown one"

    def _is_other(self, name: object) -> TypeGuard[str]:
        return isinstance(name, str) and name not in ("", self._cluster_model)

    def _servers_of_other(self, name: str) -> dict[ExternalWorker, str]:
        return self._listed(name) or self._with_adapter(name)

    def _listed(self, name: str) -> dict[ExternalWorker, str]:
        return {
            worker: name if name in settings.models else _adapter_name(worker, name)
            for worker, settings in self._known.items()
            if name in settings.models or name in settings.adapters
        }

    def _with_adapter(self, name: str) -> dict[ExternalWorker, str]:
        """`base:adapter`. An adapter that no server lists still goes to SGLang, which checks the name itself."""
        listing, unchecked = {}, {}
        for worker, settings in self._known.items():
            own = [base for base in settings.models if name.startswith(f"{base}:")]
            bases = [*own, self._cluster_model] if worker in self._default else own
            for adapter in settings.adapters:
                if any(name == f"{base}:{adapter}" for base in bases):
                    listing[worker] = _adapter_name(worker, adapter)
            if own and worker.server.kind.joins_adapter_names:
                unchecked[worker] = name
        return listing or unchecked


def _adapter_name(worker: ExternalWorker, adapter: str) -> str:
    """SGLang lists an adapter by its bare name, but answers that name with the base model."""
    return f"{worker.monitor.settings.model}:{adapter}" if worker.server.kind.joins_adapter_names else adapter
