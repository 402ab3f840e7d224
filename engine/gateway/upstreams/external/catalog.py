"""Which workers serve the model that a request names, and what each of them calls it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeGuard

from engine.gateway.errors import RequestError, unavailable
from engine.gateway.upstreams.external.worker import ExternalWorker


class ModelServers(NamedTuple):
    names: dict[ExternalWorker, str]  # workers that are out count too, so that no other model answers in their place
    embedded: bool  # it is the cluster's model, which embedded workers serve
    overflow: dict[ExternalWorker, str]  # these are not among `names`, so that no request reaches one unawares


class Catalog:
    """The cluster's model is served by the embedded workers and by the servers that list it.

    If there are none of either, every server is taken to serve it. A server that the cluster file binds to the model
    serves it whatever it lists, and clients reach nothing else of it but its adapters.
    """

    def __init__(
        self, cluster_model: str, workers: Sequence[ExternalWorker], has_embedded: bool, aliases: Sequence[str]
    ) -> None:
        self._cluster_model, self._aliases = cluster_model, aliases
        known = {worker: worker.monitor.settings for worker in workers if worker.monitor.settings.model}
        self._overflow = {worker: settings.model for worker, settings in known.items() if worker.overflow_classes}
        self._known = {worker: settings for worker, settings in known.items() if not worker.overflow_classes}
        self._never_up = [worker.name for worker in workers if worker not in self._known and not _is_bound(worker)]
        self._default = self._listed(cluster_model)
        self._is_assumed = not (self._default or has_embedded)
        self._default |= {
            worker: settings.model for worker, settings in self._known.items() if self._is_assumed or _is_bound(worker)
        }

    def is_unlisted(self, name: object) -> bool:
        return self._is_other(name) and not self._servers_of_other(name)

    def is_own(self, name: object) -> bool:
        """Whether the name means the cluster's model or one of its adapters, and not what some server has besides."""
        if not self._is_other(name) or self.is_unlisted(name):
            return True
        parents = self.parents()
        is_renamed = name not in parents and name in self._default.values()
        return is_renamed or self._cluster_model in (parents.get(name), parents.get(name.rpartition(":")[2]))

    def servers_of(self, name: object) -> ModelServers:
        """An unlisted name means the cluster's model if that is known to be the only one, and else raises."""
        if not self._is_other(name):
            return ModelServers(self._default, embedded=True, overflow=self._overflow)
        if names := self._servers_of_other(name):
            return ModelServers(names, embedded=False, overflow={})
        if self._never_up:
            raise unavailable(
                f"no worker that is up lists the model {name[:200]!r}, and {', '.join(self._never_up)} may serve it;"
                f" try again, or ask for {self._cluster_model}",
                "no_worker",
            )
        if len(self._default) < len(self._known):
            message = f"no worker serves the model {name[:200]!r}; there are {', '.join(self.parents())}"
            raise RequestError(404, "invalid", message, code="model_not_found", param="model")
        return ModelServers(self._default, embedded=True, overflow=self._overflow)

    def parents(self) -> dict[str, str | None]:
        """Every name to show to clients, with its base model if it is an adapter."""
        found: dict[str, str | None] = dict.fromkeys([self._cluster_model, *self._aliases])
        renamed = self._unbound_names if len(self._unbound_names) == 1 else set()
        for worker, settings in self._known.items():
            found |= {name: None for name in settings.models if not (name in renamed or _is_bound(worker))}
            parent = self._cluster_model if worker in self._default else settings.model
            found |= dict.fromkeys(settings.adapters, parent)
        return found

    def notes(self, worker: ExternalWorker) -> Iterator[str]:
        settings, wanted = worker.monitor.settings, self._cluster_model
        if worker not in self._default and not _is_bound(worker):
            yield (
                f"it serves {settings.model}, so it gets no request for {wanted};"
                f" if they are one model, start it with {worker.server.kind.name_flag} {wanted}"
            )
        elif (
            self._is_assumed
            and not _is_bound(worker)
            and (len(self._unbound_names) > 1 or settings.is_router or self._never_up)
        ):
            yield f"no worker lists {wanted}, so its {settings.model} answers for that name and any unknown one"

    @property
    def _unbound_names(self) -> set[str]:
        return {name for worker, name in self._default.items() if not _is_bound(worker)}

    def _is_other(self, name: object) -> TypeGuard[str]:
        return isinstance(name, str) and name not in ("", self._cluster_model, *self._aliases)

    def _servers_of_other(self, name: str) -> dict[ExternalWorker, str]:
        return self._listed(name) or self._with_adapter(name)

    def _listed(self, name: str) -> dict[ExternalWorker, str]:
        return {
            worker: name if name in settings.models else _adapter_name(worker, name)
            for worker, settings in self._known.items()
            if (name in settings.models and not _is_bound(worker)) or name in settings.adapters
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


def _is_bound(worker: ExternalWorker) -> bool:
    return bool(worker.server.address.known_as)


def _adapter_name(worker: ExternalWorker, adapter: str) -> str:
    """SGLang lists an adapter by its bare name, but answers that name with the base model."""
    return f"{worker.monitor.settings.model}:{adapter}" if worker.server.kind.joins_adapter_names else adapter
