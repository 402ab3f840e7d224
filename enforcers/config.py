"""The configuration of every target, and the knobs by which two of them differ."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import JsonValue

from enforcers.link.policy import LinkPolicy
from engine.external.kinds import ExternalKnobs
from engine.knobs import GatewayKnobs, Knobs, WorkerKnobs

GATEWAY = "gateway"
Settings = dict[str, dict[str, JsonValue]]
"""Values by target, then by knob: `{"worker/p0": {"token_budget": 256, "classes.batch.chunk": 32}}`."""


def worker_target(name: str) -> str:
    return f"worker/{name}"


def link_target(name: str) -> str:
    return f"link/{name}"


def class_knob(traffic_class: str, knob: str) -> str:
    return f"classes.{traffic_class}.{knob}"


def split_knob(knob: str) -> tuple[str | None, str]:
    """The class that a knob belongs to, if any, and its bare name. A class's name may hold dots."""
    scope, _, name = knob.rpartition(".")
    return scope.removeprefix("classes.") if scope else None, name


class Configuration(Knobs):
    gateway: GatewayKnobs = GatewayKnobs()
    workers: dict[str, WorkerKnobs] = {}
    links: dict[str, LinkPolicy] = {}

    def targets(self) -> dict[str, Knobs]:
        workers = {worker_target(name): knobs for name, knobs in self.workers.items()}
        links = {link_target(name): policy for name, policy in self.links.items()}
        # Links and workers learn of a class before the gateway lets its requests in.
        return {**links, **workers, GATEWAY: self.gateway}

    def without(self, targets: Collection[str]) -> "Configuration":
        """Less these workers and links."""
        workers = {name: knobs for name, knobs in self.workers.items() if worker_target(name) not in targets}
        links = {name: policy for name, policy in self.links.items() if link_target(name) not in targets}
        return self.model_copy(update={"workers": workers, "links": links}) if targets else self

    def overlaid(self, settings: Settings) -> "Configuration":
        """A copy with these values. Raises ValueError for one that is out of bounds, or names nothing that exists."""
        if unknown := settings.keys() - self.targets().keys():
            raise ValueError(f"there is no {min(unknown)}")
        return Configuration(
            gateway=_overlaid(self.gateway, settings.get(GATEWAY)),
            workers={n: _overlaid(k, settings.get(worker_target(n))) for n, k in self.workers.items()},
            links={n: _overlaid(p, settings.get(link_target(n))) for n, p in self.links.items()},
        )

    def differences(self, other: "Configuration") -> Iterator[tuple[str, str, JsonValue, JsonValue]]:
        """Target, knob, the value here and the value there."""
        ours = self.targets()
        for target, knobs in other.targets().items():
            before, after = _flat(ours.get(target), knobs), _flat(knobs, ours.get(target))
            for knob in dict.fromkeys([*after, *before]):
                if before.get(knob) != after.get(knob):
                    yield target, knob, before.get(knob), after.get(knob)


def _overlaid(knobs: Knobs, values: Mapping[str, JsonValue] | None) -> Any:
    if values and isinstance(knobs, ExternalKnobs):  # a remedy is for all workers; one that lacks a knob stays as it is
        values = {knob: value for knob, value in values.items() if knobs.has(knob)}
    if not values:
        return knobs
    fields = knobs.model_dump()
    for knob, value in values.items():
        traffic_class, name = split_knob(knob)
        if traffic_class is not None and traffic_class not in fields["classes"]:
            raise ValueError(f"there is no class {traffic_class}")
        (fields if traffic_class is None else fields["classes"][traffic_class])[name] = value
    return type(knobs).model_validate(fields)


def _flat(knobs: Any, other: Any) -> dict[str, JsonValue]:
    """Every knob's value. A class that only `other` has counts with its defaults, which are not changes."""
    if knobs is None:
        return {}
    values: dict[str, JsonValue] = knobs.model_dump(mode="json", exclude={"classes"})
    absent = {name: type(own)() for name, own in other.classes.items()} if other else {}
    for name, own in (absent | knobs.classes).items():
        values |= {class_knob(name, knob): value for knob, value in own.model_dump(mode="json").items()}
    return values
