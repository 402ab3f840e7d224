"""The configuration of every target, and the knobs by which two of them differ."""

from collections.abc import Callable, Collection, Iterator, Mapping
from enum import StrEnum
from typing import Any, Generic, NamedTuple, Self, TypeVar

from pydantic import JsonValue

from enforcers.link.policy import LinkClass, LinkPolicy
from engine.knobs import Admission, ClassKnobs, GatewayKnobs, Knobs, KnobSpec, WorkerKnobs, specs
from engine.servers.kinds import ExternalKnobs

GATEWAY = "gateway"
Settings = dict[str, dict[str, JsonValue]]
"""Values by target, then by knob: `{"worker/p0": {"token_budget": 256, "classes.batch.chunk": 32}}`."""
Differences = dict[str, tuple[JsonValue, JsonValue]]
T = TypeVar("T")


class TargetKind(StrEnum):
    """A target is stored as `gateway`, `worker/NAME` or `link/NAME`."""

    GATEWAY = GATEWAY
    WORKER = "worker"
    LINK = "link"

    @classmethod
    def of(cls, target: str) -> Self:
        return cls(target.partition("/")[0])


class KnobPath(NamedTuple):
    """A knob within its target. It is stored as `token_budget`, or for one class as `classes.batch.chunk`."""

    traffic_class: str | None
    name: str

    @classmethod
    def parse(cls, knob: str) -> Self:
        scope, _, name = knob.rpartition(".")  # a class's name may hold dots
        return cls(scope.removeprefix("classes.") if scope else None, name)


_MODELS: dict[TargetKind, tuple[type[Knobs], type[Knobs]]] = {  # for the whole target, and for one class
    TargetKind.GATEWAY: (GatewayKnobs, Admission),
    TargetKind.WORKER: (WorkerKnobs, ClassKnobs),
    TargetKind.LINK: (LinkPolicy, LinkClass),
}
_UNDECLARED = KnobSpec()


def worker_target(name: str) -> str:
    return f"{TargetKind.WORKER}/{name}"


def link_target(name: str) -> str:
    return f"{TargetKind.LINK}/{name}"


def class_knob(traffic_class: str, knob: str) -> str:
    return f"classes.{traffic_class}.{knob}"


def spec_of(target: str, knob: str) -> KnobSpec:
    """What the knob declares. A stored plan may name a knob that no longer exists, which then declares nothing."""
    path, (whole, per_class) = KnobPath.parse(knob), _MODELS[TargetKind.of(target)]
    return specs(whole if path.traffic_class is None else per_class).get(path.name, _UNDECLARED)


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
        """A copy without these workers and links."""
        workers = {name: knobs for name, knobs in self.workers.items() if worker_target(name) not in targets}
        links = {name: policy for name, policy in self.links.items() if link_target(name) not in targets}
        return self.model_copy(update={"workers": workers, "links": links}) if targets else self

    def overlaid(self, settings: Settings) -> "Configuration":
        """A copy with these values. Raises ValueError for one that is out of bounds, or names nothing that exists."""
        if unknown := settings.keys() - self.targets().keys():
            raise ValueError(f"there is no {min(unknown)}")
        overlay = _CacheLast(_overlaid)
        return Configuration(
            gateway=overlay(self.gateway, settings.get(GATEWAY)),
            workers={n: overlay(k, settings.get(worker_target(n))) for n, k in self.workers.items()},
            links={n: overlay(p, settings.get(link_target(n))) for n, p in self.links.items()},
        )

    def differences(self, other: "Configuration") -> Iterator[tuple[str, str, JsonValue, JsonValue]]:
        """Target, knob, the value here and the value there."""
        for target, knobs in self.differences_by_target(other).items():
            for knob, (before, after) in knobs.items():
                yield target, knob, before, after

    def differences_by_target(self, other: "Configuration") -> dict[str, Differences]:
        ours, compare = self.targets(), _CacheLast(_differences)
        return {
            target: found for target, knobs in other.targets().items() if (found := compare(ours.get(target), knobs))
        }


class _CacheLast(Generic[T]):
    """Remembers the last call, since most workers have the same knobs as the one before. Knobs cannot be hashed."""

    def __init__(self, work: Callable[[Any, Any], T]) -> None:
        self._work = work
        self._last: tuple[tuple[Any, Any], T] | None = None

    def __call__(self, knobs: Any, other: Any) -> T:
        if self._last is None or self._last[0] != (knobs, other):
            self._last = (knobs, other), self._work(knobs, other)
        return self._last[1]


def _overlaid(knobs: Any, values: Mapping[str, JsonValue] | None) -> Any:
    if values and isinstance(knobs, ExternalKnobs):  # a remedy is for all workers; one that lacks a knob stays as it is
        values = {knob: value for knob, value in values.items() if spec_of(TargetKind.WORKER, knob).external}
    if not values:
        return knobs
    fields, changed = dict(knobs), dict[str, dict[str, Any]]()
    for knob, value in values.items():
        traffic_class, name = KnobPath.parse(knob)
        if traffic_class is None:
            fields[name] = value
        elif traffic_class in knobs.classes:
            changed.setdefault(traffic_class, vars(knobs.classes[traffic_class]).copy())[name] = value
        else:
            raise ValueError(f"there is no class {traffic_class}")
    return type(knobs).model_validate(fields | {"classes": fields["classes"] | changed})


def _differences(before: Any, after: Any) -> Differences:
    """A class that only one of them has counts with its defaults in the other."""
    if before is after:
        return {}
    found = _differing(before, after, {"classes"})
    for name in after.classes | (before.classes if before else {}):
        old, new = (each.classes.get(name) if each else None for each in (before, after))
        if old is not new:
            plain: Any = type(old or new)()
            differing = _differing(old or (before and plain), new or plain)
            found |= {class_knob(name, knob): values for knob, values in differing.items()}
    return found


def _differing(before: Knobs | None, after: Knobs, exclude: set[str] | None = None) -> Differences:
    old, new = (each.model_dump(mode="json", exclude=exclude) if each else {} for each in (before, after))
    return {knob: (old.get(knob), value) for knob, value in new.items() if old.get(knob) != value}
