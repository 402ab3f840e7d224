"""Changes to intents that exist: "make chat 20% stricter" and "drop the cap on backup"."""

from collections.abc import Sequence
from typing import NamedTuple

from intent.objective import Objective
from intent.schema import Intent
from intent.translate.assemble.merge import changed
from intent.translate.readers.classes import class_name
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Passage
from intent.translate.scan.spelling import is_ordinary
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import DIMENSION, LATENCY_METRICS, ONLY_OP

_CAPS = r"caps?|capping|limits?|limiting|throttl\w+|ceilings?|uncap|unthrottle"
_FLOORS = r"floors?|reservations?|reserving|guarantees?|minimum"
_PARTS = rf"{_CAPS}|{_FLOORS}|objectives?|targets?|slos?|budget|requirements?|schedule|priority|intents?|rules?|policy"
_REMOVES = (
    rf"remove|delete|drop(?= the| its| all| \w+ (?:{_PARTS}))|lift|clear|cancel|scrap|get rid of|take off"
    r"|stop(?= \w+ing)|uncap|unthrottle"
)
_STRICTER = r"stricter|tighter|tighten|faster"
_LOOSER = r"looser|loosen|relax|less strict|more lenient|slower"
_RAISES = r"raise|increase|bump|higher|more|double|triple"
_LOWERS = r"lower|reduce|decrease|cut|shrink|less|halve|cheaper"
_FACTORS = {"double": 2.0, "triple": 3.0, "halve": 0.5}
_UNITS = {
    "time": "time",
    "size": "size",
    "bandwidth": "bandwidth",
    "price": "price",
    "tokens": "rate",
    "requests": "rate",
}


class Edited(NamedTuple):
    """Every intent after the edits, and the text that was not an edit."""

    intents: list[Intent]
    rest: str | None


def apply_edits(passage: Passage, existing: Sequence[Intent]) -> Edited | None:
    """None if the text holds no edit."""
    intents, edited = list(existing), list[int]()
    clauses = list(dict.fromkeys(passage.clause(at) for at in range(len(passage.tokens))))
    for index, clause in enumerate(clauses):
        removes = _is_removal(passage, clause)
        if not removes and not _is_relative(passage, clause):
            continue
        for following in clauses[index + 1 :]:  # "... on backup and rsync"
            if not passage.is_only(r"(?:,|and) \S+(?: [.!])?", following.start, following.stop):
                break
            clause = range(clause.start, following.stop)
        for intent in _named(passage, clause, intents):
            after = _without(passage, clause, intent) if removes else _shifted(passage, clause, intent)
            intents = [each for each in (after if each is intent else each for each in intents) if each]
        edited += clause
    if not edited:
        return None
    more = any(
        at not in edited for at in (*passage.amounts, *(cue.start for cue in (*passage.priorities, *passage.metrics)))
    )
    if more and not any(
        at not in edited
        and passage.tokens[at].kind == "word"
        and at not in _phrases(passage)
        and _may_name(passage, at)
        for at in range(len(passage.tokens))
    ):
        names = " and ".join(
            dict.fromkeys(intent.traffic_class for intent in _named(passage, range(len(passage.tokens)), existing))
        )
        return Edited(intents, f"{names}: {passage.without(edited)}")
    return Edited(intents, passage.without(edited) if more else None)


def _phrases(passage: Passage) -> set[int]:
    return {at for cue in (*passage.metrics, *passage.priorities) for at in range(cue.start, cue.end)}


def _may_name(passage: Passage, at: int) -> bool:
    return passage.tokens[at].text.isalpha() and not is_ordinary(passage.tokens[at].text)


def _is_removal(passage: Passage, clause: range) -> bool:
    verbs = [cue for cue in passage.find(_REMOVES) if cue.start in clause]
    if (
        not verbs
        or passage.says(lexicon.NEGATION, range(clause.start, verbs[0].start))
        or passage.says("to #|packets?", clause)
    ):
        return False
    names_a_part = passage.says(_PARTS, clause) or any(cue.start in clause for cue in passage.metrics)
    bare = passage.is_only(r"(?:please )?(?:remove|delete) \S+(?: [.!])?", clause.start, clause.stop)
    return (names_a_part and not passage.says(f"(?:{lexicon.BELOW}|{lexicon.ABOVE}) #", clause)) or bare


def _is_relative(passage: Passage, clause: range) -> bool:
    verbs = f"{_STRICTER}|{_LOOSER}|{_RAISES}|{_LOWERS}"
    by = passage.says("by #", clause) and passage.says(verbs, clause)
    comparative = passage.says(rf"# (?:{verbs})(?! than)", clause) and passage.says(r"make|give|be|get|should", clause)
    about_quality = passage.says("perplexity|quality|accuracy|ppl", clause) and not passage.says(
        "budget|target", clause
    )
    multiplies = passage.says(rf"(?:double|triple|halve) (?:\S+ ){{0,4}}(?:{_PARTS}|bandwidth|memory)", clause)
    return (
        (by or comparative) and not about_quality and not passage.says(f"{lexicon.OBSERVED}|to #", clause)
    ) or multiplies


def _named(passage: Passage, clause: range, intents: Sequence[Intent]) -> list[Intent]:
    names = {name for intent in intents for name in (intent.name, intent.traffic_class)}
    for span in (clause, passage.sentence(clause.start)):
        words = {class_name(passage.tokens[at].text, names) for at in span}
        if found := [intent for intent in intents if {intent.name, intent.traffic_class} & words]:
            fitting = [intent for intent in found if _selected(passage, clause, intent)]
            return fitting or found
        if any(
            _may_name(passage, at)
            and at not in _phrases(passage)
            and not passage.says(f"{_REMOVES}|{_PARTS}|{_STRICTER}|{_LOOSER}|{_RAISES}|{_LOWERS}", range(at, at + 1))
            for at in span
        ):
            break
    change = passage.quote(clause.start, clause.stop)
    if not intents:
        raise NeedsClarification(f"{change} changes an intent, and there is none. Can you state the target itself?")
    listed = ", ".join(sorted(intent.name for intent in intents)[:12])
    raise NeedsClarification(
        f"Which intent does {change} change: {listed}?",
        passage.answer_template(clause.start, clause.start + 1, "{} {answer} "),
    )


def _selected(passage: Passage, clause: range, intent: Intent) -> list[Objective]:
    """The objectives that the clause's metric, statistic and kind of bound pick out."""
    metrics = {lexicon.COMPLEMENTS.get(cue.name, cue.name) for cue in passage.metrics if cue.start in clause}
    metrics |= (
        LATENCY_METRICS if "latency" in metrics or (not metrics and passage.says("faster|slower", clause)) else set()
    )
    metrics |= {"cost"} if passage.says("cheaper", clause) else set()
    stats: set[str | None] = {passage.tokens[at].text for at in passage.of_kind("stat") if at in clause}
    chosen = [
        each
        for each in intent.objectives
        if each.metric in (metrics or {each.metric}) and each.stat in (stats or {each.stat})
    ]
    for phrases, op in ((_CAPS, "<="), (_FLOORS, ">=")):
        if passage.says(phrases, clause):
            return [each for each in chosen if each.op == op and (metrics or each.metric not in ONLY_OP)]
    return chosen


def _without(passage: Passage, clause: range, intent: Intent) -> Intent | None:
    if passage.says("schedule", clause):
        return changed(intent, when=None, days=(), timezone="UTC")
    if passage.says("priority", clause):
        return changed(intent, priority="normal")
    narrowed = passage.says(rf"{_CAPS}|{_FLOORS}|objectives?|targets?|slos?|budget|@stat", clause) or any(
        cue.start in clause for cue in passage.metrics
    )
    if not narrowed:
        return None
    dropped = _one_or_all(passage, clause, intent)
    kept = [each for each in intent.objectives if each not in dropped]
    return changed(intent, objectives=kept) if kept or intent.priority != "normal" else None


def _one_or_all(passage: Passage, clause: range, intent: Intent) -> list[Objective]:
    chosen = _selected(passage, clause, intent)
    singular = passage.says("cap|limit|ceiling|floor|reservation|objective|target", clause)
    if not chosen or (singular and len({each.metric for each in chosen}) > 1):
        held = "; ".join(map(str, intent.objectives)) or "no objective"
        raise NeedsClarification(
            f"Which objective of {intent.name} is meant? It has {held}.",
            passage.answer_template(clause.start, clause.start + 1, "{} {answer} "),
        )
    return chosen


def _shifted(passage: Passage, clause: range, intent: Intent) -> Intent:
    amounts = [passage.tokens[at] for at in passage.amounts if at in clause]
    factor = next((factor for word, factor in _FACTORS.items() if passage.says(word, clause)), None)
    chosen = _one_or_all(passage, clause, intent)
    if factor is None and amounts[0].unit != "fraction":
        chosen = [each for each in chosen if DIMENSION[each.metric] == _UNITS.get(amounts[0].unit)]
    by_strictness = passage.says(f"{_STRICTER}|{_LOOSER}", clause)
    if not chosen or len(amounts) != (factor is None) or (not by_strictness and len(chosen) > 1):
        raise NeedsClarification(
            f"What should the new target of {intent.name} be? It has {'; '.join(map(str, intent.objectives))}.",
            f"{intent.traffic_class}: {{answer}}",
        )

    def shifted(objective: Objective) -> dict[str, object]:
        up = (
            passage.says(_RAISES, clause)
            if not by_strictness
            else passage.says(_STRICTER, clause) == (objective.op == ">=")
        )
        if factor is not None:
            value = objective.value * factor
        else:
            step = amounts[0].value * (objective.value if amounts[0].unit == "fraction" else 1)
            value = objective.value + (step if up else -step)
        return objective.model_dump() | {"value": float(f"{value:.12g}")}

    return changed(intent, objectives=[shifted(each) if each in chosen else each for each in intent.objectives])
