"""New intents, laid over the existing ones that they are about."""

from collections.abc import Collection, Sequence

from intent.objective import Objective
from intent.schema import Intent
from intent.translate.assemble.assembly import free_name
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import DEFAULT_CLASS


def changed(intent: Intent, **fields: object) -> Intent:
    """The text that an intent came from no longer describes it."""
    return Intent.model_validate(intent.model_dump(exclude={"text", "translated"}) | fields)


def merge_into(new: Sequence[Intent], existing: Sequence[Intent], unstated_stats: Collection[str] = ()) -> list[Intent]:
    """Every intent, once the new ones have updated those that they are about. The updated ones come last."""
    rest, updated = {intent.name: intent for intent in existing}, dict[str, Intent]()
    for intent in new:
        matches = {each.match for each in existing if each.traffic == intent.traffic}
        if intent.match is None and len(matches) == 1 and intent.traffic_class != DEFAULT_CLASS:
            intent = intent.model_copy(update={"match": matches.pop()})
        alike = [each for each in rest.values() if _are_about_the_same(each, intent)]
        if old := _to_update(alike, intent):
            updated[old.name] = _updated(rest.pop(old.name), intent, unstated_stats)
            continue
        for each in (each for each in alike if each.schedule == intent.schedule or not (each.when or each.days)):
            rest[each.name] = _without_superseded(each, intent)
        name = free_name(intent.name, {*rest, *updated})
        updated[name] = intent.model_copy(update={"name": name})
    return [*rest.values(), *updated.values()]


def _are_about_the_same(old: Intent, new: Intent) -> bool:
    """`per` binds every cap of an intent, so caps for a class and for its tenants need an intent each."""
    has_caps = all(any(each.is_admission_cap for each in intent.objectives) for intent in (old, new))
    is_alike = (old.traffic, old.match) == (new.traffic, new.match) and new.link in (None, old.link)
    return is_alike and (old.per == new.per or not has_caps)


def _to_update(alike: list[Intent], new: Intent) -> Intent | None:
    """An objective with a window of its own joins no intent whose other objectives would change their window."""
    if "window_s" in new.model_fields_set:
        alike = [each for each in alike if each.window_s == new.window_s or _bounds(each) <= _bounds(new)]
    same_hours = sorted((each for each in alike if each.schedule == new.schedule), key=lambda each: each.window_s)
    restated = [each for each in same_hours if _bounds(each) & _bounds(new)]
    if not same_hours and len(alike) == 1 and not (new.when or new.days) and _bounds(new) & _bounds(alike[0]):
        return alike[0]
    return next(iter(restated or same_hours), None)


def _bounds(intent: Intent) -> set[tuple[str, str]]:
    return {(each.metric, each.op) for each in intent.objectives}


def _key(objective: Objective) -> tuple[str, str | None, str]:
    return objective.metric, objective.variant, objective.op


def _without_superseded(old: Intent, new: Intent) -> Intent:
    """The strictest bound in force holds, so a stored one must not outlast a text that gives it hours or a window."""
    stated = {_key(each): each for each in new.objectives}
    is_moved = old.schedule == new.schedule
    for each in old.objectives:
        if not is_moved and _key(each) in stated and not each.holds(stated[_key(each)].value):
            held = f"The intent {old.name} holds {each} at all times, which is stricter."
            raise NeedsClarification(f"{held} Can you state both values, each with its hours?")
    kept = [each for each in old.objectives if each not in new.objectives and not (is_moved and _key(each) in stated)]
    return old if len(kept) == len(old.objectives) else changed(old, objectives=kept)


def _updated(old: Intent, new: Intent, unstated_stats: Collection[str]) -> Intent:
    objectives = {_key(each): each for each in old.objectives}
    for objective in new.objectives:
        stats = [each.stat for each in old.objectives if each.metric == objective.metric]
        stat = stats[0] if objective.metric in unstated_stats and len(stats) == 1 else objective.stat
        objective = objective.model_copy(update={"stat": stat})
        objectives[_key(objective)] = objective
    stated = new.model_dump(include=new.model_fields_set & {"priority", "window_s", "optimize", "otherwise"})
    stated |= {"per": new.per} if any(each.is_admission_cap for each in new.objectives) else {}
    return changed(old, objectives=list(objectives.values()), **stated)
