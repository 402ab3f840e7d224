"""Which workers serve the model that a request names, and what each of them calls it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from engine.gateway.errors import ApiError
from engine.gateway.upstreams.external.worker import ExternalWorker


class Offer(NamedTuple):
    names: dict[ExternalWorker, str]  # workers that are out count too: no other model answers in their place
    embedded: bool  # it is the cluster's model, which embedded workers serve


class Catalog:
    """The cluster's model is served by the workers that list it. If none does, all are taken to serve it."""

    def __init__(self, cluster_model: str, workers: Sequence[ExternalWorker]) -> None:
        self._cluster_model = cluster_model
        self._met = {worker: worker.monitor.settings for worker in workers if worker.monitor.settings.model}
        self._listing = self._listed(cluster_model)
        self._default = self._listing or {worker: settings.model for worker, settings in self._met.items()}

    def offer(self, name: object) -> Offer:
        """Raises a 404 for a name that nobody lists, if the workers serve several models."""
        if isinstance(name, str) and name and name != self._cluster_model:
            if names := self._listed(name) or self._with_adapter(name):
                return Offer(names, embedded=False)
            if len(self._default) < len(self._met):
                message = f"no worker serves the model {name[:200]!r}; there are {', '.join(self.parents())}"
                raise ApiError(404, "invalid", message, code="model_not_found", param="model")
        return Offer(self._default, embedded=True)

    def parents(self) -> dict[str, str | None]:
        """Every name to show to clients; an adapter's with the model that it adapts."""
        found: dict[str, str | None] = {self._cluster_model: None}
        renamed = set(self._default.values()) if len(set(self._default.values())) == 1 else set()
        for worker, settings in self._met.items():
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
        elif not self._listing and (len(set(self._default.values())) > 1 or settings.is_router):
            yield f"no worker lists {wanted}, so its {settings.model} answers for that name and any unknown one"

    def _listed(self, name: str) -> dict[ExternalWorker, str]:
        return {
            worker: name if name in settings.models else _adapter_name(worker, name)
            for worker, settings in self._met.items()
            if name in settings.models or name in settings.adapters
        }

    def _with_adapter(self, name: str) -> dict[ExternalWorker, str]:
        """`base:adapter`. SGLang itself judges an adapter that nobody lists, which may just have been loaded."""
        listing, judging = {}, {}
        for worker, settings in self._met.items():
            own = [base for base in settings.models if name.startswith(f"{base}:")]
            bases = [*own, self._cluster_model] if worker in self._default else own
            for adapter in settings.adapters:
                if any(name == f"{base}:{adapter}" for base in bases):
                    listing[worker] = _adapter_name(worker, adapter)
            if own and worker.server.kind.joins_adapter_names:
                judging[worker] = name
        return listing or judging


def _adapter_name(worker: ExternalWorker, adapter: str) -> str:
    """SGLang lists an adapter by its bare name, but answers that name with the base model."""
    return f"{worker.monitor.settings.model}:{adapter}" if worker.server.kind.joins_adapter_names else adapter
