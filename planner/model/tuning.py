"""The planner's own choices, as values laid over what the intents state, and the limits that they must keep."""

from collections.abc import Collection, Iterator, Sequence

from pydantic import JsonValue

from enforcers.config import GATEWAY, Configuration, Settings, link_target, split_knob, worker_target
from engine.knobs import DEFAULT_CLASS, Formats
from intent.schema import Intent
from intent.units import show
from intent.vocabulary import LINK_METRICS, RANK
from planner.model import kv_capacity, lossy_kv
from planner.model.links import critic as link_critic
from planner.model.plan import Change
from planner.model.site import Site
from planner.model.stated import cap, quality_budgets, serving

TIE_BREAK = 5  # how far a class may be lifted above those of its own stated priority; they are 20 apart
_LIMITS = ("chunk", "step_s", "max_running")


def combined(stated: Configuration, tuning: Settings, changes: Settings) -> Settings:
    """`tuning` with `changes`, less whatever is at its stated value."""
    merged = {target: tuning.get(target, {}) | changes.get(target, {}) for target in {*tuning, *changes}}
    found = stated.differences_by_target(stated.overlaid(merged))
    return {target: {knob: value for knob, (_, value) in knobs.items()} for target, knobs in found.items()}


def unshed(tuning: Settings, classes: Collection[str] | None = None) -> Settings:
    """`tuning` without the limits on admission of these classes, or of any."""
    kept = {
        knob: value
        for knob, value in tuning.get(GATEWAY, {}).items()
        for owner, bare in [split_knob(knob)]
        if bare != "max_in_flight" or (classes is not None and owner not in classes)
    }
    return {target: values for target, values in (tuning | {GATEWAY: kept}).items() if values}


def changes_between(before: Configuration, after: Configuration) -> list[Change]:
    return [
        Change.model_validate({"target": target, "knob": knob, "from": old, "to": new})
        for target, knob, old, new in before.differences(after)
    ]


def objections(site: Site, intents: Sequence[Intent], stated: Configuration, tuning: Settings) -> list[str]:
    """Why `tuning` may not be applied, whatever it would gain."""
    try:
        tuned = stated.overlaid(tuning)
    except ValueError as error:
        return [f"it is out of bounds: {error}"]
    found = [why for change in stated.differences(tuned) if (why := _overrules(site, *change))]
    found += _quality_objections(site, intents, stated, tuned)
    found += _shedding_objections(intents, stated, tuned)
    found += lossy_kv.objections(site, stated, tuned, min(quality_budgets(intents).values()))
    found += kv_capacity.objections(site, intents, stated, tuned)
    for link in site.cluster.links:
        if link_target(link.name) in tuning:
            found += link_critic.objections(tuned.links[link.name], link.capacity_bit_s)
    return found


def carried_over(
    site: Site, intents: Sequence[Intent], before: Configuration, stated: Configuration, tuning: Settings
) -> Settings:
    """What of `tuning` still holds once the stated configuration has changed from `before`."""
    kept: Settings = {}
    for target, values in tuning.items():
        formats = {knob: value for knob, value in values.items() if knob in Formats.model_fields}
        others = [{knob: value} for knob, value in values.items() if knob not in formats]
        for part in [formats, *others, *_inherited(before, stated, target, values)]:
            candidate = kept.get(target, {}) | part
            needed = part and not any(_is_needless(intents, stated, knob) for knob in part)
            if needed and not objections(site, intents, stated, {target: candidate}):
                kept[target] = candidate
    return combined(stated, kept, {})


def _is_needless(intents: Sequence[Intent], stated: Configuration, knob: str) -> bool:
    """A limit on a class serves the objectives of others that rank at least as high, and anyone's gaps between tokens.

    With none of those left, no round of planning might ever come to lift it.
    """
    owner, bare = split_knob(knob)
    if owner is None or bare not in _LIMITS:
        return False
    priority = min((knobs.of(owner).priority for knobs in stated.workers.values()), default=0)
    return not any(
        objective.metric in ("itl", "tpot") or (intent.traffic_class != owner and RANK[intent.priority] >= priority)
        for intent in intents
        for objective in intent.objectives
        if intent.match is None and objective.metric not in LINK_METRICS
    )


def _inherited(
    before: Configuration, stated: Configuration, target: str, values: dict[str, JsonValue]
) -> Iterator[dict[str, JsonValue]]:
    """A new class was served as `default` until now. Unless it ranks higher, it stays under the same limits."""
    for name, knobs in stated.workers.items():
        if worker_target(name) == target and name in before.workers:
            for new in knobs.classes.keys() - before.workers[name].classes.keys():
                for knob, value in values.items():
                    owner, bare = split_knob(knob)
                    outranks = knobs.classes[new].priority > knobs.of(DEFAULT_CLASS).priority
                    if owner == DEFAULT_CLASS and bare in _LIMITS and not outranks:
                        yield {f"classes.{new}.{bare}": value}


def _overrules(site: Site, target: str, knob: str, stated: JsonValue, tuned: JsonValue) -> str | None:
    owner, bare = split_knob(knob)
    if target.startswith(worker_target("")) and knob in site.cluster.pin:
        return f"{knob} is pinned"
    if isinstance(stated, int) and isinstance(tuned, int):
        if bare == "priority" and not stated < tuned <= stated + TIE_BREAK:
            return f"it would overrule the stated priority of {owner}"
        if bare == "guarantee_bit_s" and tuned < stated:
            return f"it would lower the stated reservation of {owner}"
    return None


def _quality_objections(
    site: Site, intents: Sequence[Intent], stated: Configuration, tuned: Configuration
) -> Iterator[str]:
    strictest, budget = min(quality_budgets(intents).items(), key=lambda item: item[1])
    for name, knobs in tuned.workers.items():
        if knobs.key == stated.workers[name].key:
            continue
        profile = site.profiles(name).get(knobs.key)
        if profile is None:
            yield f"the quality of {knobs.weights} has not been measured on {name}"
        elif profile.quality_loss > budget:
            loss, allowed = show("quality_loss", profile.quality_loss, 2), show("quality_loss", budget)
            yield f"{knobs.weights} loses {loss} of quality, and {strictest} allows {allowed}"


def _shedding_objections(intents: Sequence[Intent], stated: Configuration, tuned: Configuration) -> Iterator[str]:
    for name, own in serving(intents).items():
        limited = tuned.gateway.of(name).max_in_flight < stated.gateway.of(name).max_in_flight
        if limited and cap(own, "error_rate") is not None:
            yield f"{name} states an error rate, so it is not shed"
