"""New intents, laid over the existing ones that they are about."""

from collections.abc import Collection, Sequence

from intent.schema import Intent
from intent.translate.assemble.assembly import free_name
from intent.vocabulary import DEFAULT_CLASS


def changed(intent: Intent, **fields: object) -> Intent:
    """The text that an intent came from no longer describes it."""
    return Intent.model_validate(intent.model_dump(exclude={"text", "translated"}) | fields)


def merge_into(new: Sequence[Intent], existing: Sequence[Intent], unstated_stats: Collection[str] = ()) -> list[Intent]:
    """Every intent, once the new ones have updated those that they are about. Nothing else of those is lost."""
    result = {intent.name: intent for intent in existing}
    updated: set[str] = set()
    for intent in new:
        same_class = [each for each in existing if each.traffic == intent.traffic]
        matches = {each.match for each in same_class}
        if intent.match is None and len(matches) == 1 and intent.traffic_class != DEFAULT_CLASS:
            intent = intent.model_copy(update={"match": matches.pop()})
        alike = [
            each
            for each in same_class
            if each.match == intent.match and intent.link in (None, each.link) and each.name not in updated
        ]
        old = next((each for each in alike if each.schedule == intent.schedule), None)
        if old is None and len(alike) == 1 and not (intent.when or intent.days) and _bounds(intent) & _bounds(alike[0]):
            old = alike[0]
        merged = (
            _updated(old, intent, unstated_stats)
            if old
            else intent.model_copy(update={"name": free_name(intent.name, set(result))})
        )
        result[merged.name] = merged
        updated.add(merged.name)
    return [result[name] for name in result if name not in updated] + [
        result[name] for name in result if name in updated
    ]


def _bounds(intent: Intent) -> set[tuple[str, str]]:
    return {(each.metric, each.op) for each in intent.objectives}


def _updated(old: Intent, new: Intent, unstated_stats: Collection[str]) -> Intent:
    objectives = {(each.metric, each.stat, each.op): each for each in old.objectives}
    for objective in new.objectives:
        stats = [each.stat for each in old.objectives if each.metric == objective.metric]
        stat = stats[0] if objective.metric in unstated_stats and len(stats) == 1 else objective.stat
        objectives[objective.metric, stat, objective.op] = objective.model_copy(update={"stat": stat})
    stated = new.model_dump(include=new.model_fields_set & {"priority", "otherwise", "window_s", "optimize"})
    return changed(old, objectives=list(objectives.values()), **stated)
