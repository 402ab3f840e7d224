"""Which knobs an agent sees, and which of them it may set."""

from collections.abc import Iterator, Mapping, Sequence

from pydantic import JsonValue

from enforcers.config import Configuration, KnobPath, Settings, TargetKind, class_knob
from engine.knobs import Controls, Knobs, specs
from intent.errors import InputError, quoted, suggest
from planner.api.questions import KnobListing, KnobState, KnobValue
from planner.model.desired import Desired

# On the gateway and the links every other knob is a cap or a filter, which only an intent may state.
_OPEN = {
    TargetKind.GATEWAY: {"max_in_flight", "routing", "peer_fetch"},
    TargetKind.LINK: {"priority", "guarantee_bit_s", "min_rate_bit_s"},
}
_BOUNDED_BY_THE_CRITIC = (Controls.PRIORITY, Controls.RESERVATION, Controls.FORMAT, Controls.TIER_SIZE)


def listing(desired: Desired, target: str | None) -> KnobListing:
    targets = desired.configuration.targets()
    if target is not None and target not in targets:
        raise InputError(f"there is no target {quoted(target)}; {suggest(target, targets)}")
    one_of_each = {TargetKind.of(name): name for name in reversed(targets)}
    states, meanings = [], dict[str, dict[str, JsonValue]]()
    for name in [target] if target else one_of_each.values():
        for knob, holder, field in _declared(targets[name]):
            value = holder.model_dump(mode="json", include={field})[field]
            states.append(KnobState(target=name, knob=knob, value=value, fixed=why_fixed(desired, name, knob)))
            if field not in meanings:
                meanings[field] = type(holder).model_json_schema()["properties"][field]
    return KnobListing(targets=list(targets), knobs=states, meanings=meanings)


def settings_of(desired: Desired, values: Sequence[KnobValue]) -> Settings | str:
    """The values by target, or why one of them may not be set."""
    settings: Settings = {}
    for each in values:
        if reason := why_fixed(desired, each.target, each.knob):
            return f"{quoted(each.knob)} of {quoted(each.target)} cannot be set: {reason}"
        settings.setdefault(each.target, {})[each.knob] = each.to
    try:
        desired.configuration.overlaid(settings)
    except ValueError as error:
        return f"it is out of bounds: {error}"
    return settings


def why_fixed(desired: Desired, target: str, knob: str) -> str | None:
    """What an intent or the cluster file states is not an agent's to change."""
    holder, path = _holder(desired.stated, target, knob), KnobPath.parse(knob)
    if holder is None or (spec := specs(type(holder)).get(path.name)) is None:
        return "there is no such knob; the tool `knobs` lists them"
    kind, site = TargetKind.of(target), desired.site
    if kind is TargetKind.WORKER and site.workers[target.partition("/")[2]].server and not spec.external:
        return "an external worker does not have it"
    if kind is TargetKind.WORKER and knob in site.cluster.pin:
        return "it is pinned"
    if spec.controls is Controls.ROLE or path.name == "mark":
        return "only the planner sets it"
    is_stated = getattr(holder, path.name) != type(holder).model_fields[path.name].default
    if path.name not in _OPEN.get(kind, {path.name}) or (is_stated and spec.controls not in _BOUNDED_BY_THE_CRITIC):
        return "it follows from the intents and the cluster file"
    return None


def _holder(configuration: Configuration, target: str, knob: str) -> Knobs | None:
    whole, owner = configuration.targets().get(target), KnobPath.parse(knob).traffic_class
    if owner is None or knob != class_knob(owner, KnobPath.parse(knob).name):
        return whole if owner is None else None
    own: Knobs | None = getattr(whole, "classes", {}).get(owner)
    return own


def _declared(whole: Knobs) -> Iterator[tuple[str, Knobs, str]]:
    """Each knob's path, the model that holds it, and its name there."""
    yield from ((name, whole, name) for name in specs(type(whole)))
    classes: Mapping[str, Knobs] = getattr(whole, "classes", {})
    for owner, own in classes.items():
        yield from ((class_knob(owner, name), own, name) for name in specs(type(own)))
