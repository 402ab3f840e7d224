"""Changes to intents that exist: "make chat 20% stricter" and "drop the cap on backup"."""

from collections.abc import Sequence

from intent.objective import Objective
from intent.schema import Intent
from intent.translate.assemble.merge import changed
from intent.translate.readers.classes import class_name
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Passage, positions
from intent.translate.scan.spelling import is_ordinary
from intent.translate.scan.tokens import NeedsClarification

_CAPS = r"caps?|capping|limits?|limiting|throttl\w+|ceilings?|uncap|unthrottle|quotas?"
_FLOORS = r"floors?|reservations?|reserving|guarantees?|minimum"
_OBJECTIVES = rf"{_CAPS}|{_FLOORS}|objectives?|targets?|slos?|budget"
_PARTS = rf"{_OBJECTIVES}|requirements?|schedule|priority|intents?|rules?|policy"
_REMOVES = (
    rf"remove|delete|drop(?= the| its| all| \w+ (?:{_PARTS}))|lift|clear|cancel|scrap|get rid of|take off"
    rf"|stop(?= {_CAPS.replace('|', '| ')}| reserving)|uncap|unthrottle"
)
_STRICTER, _RAISES = r"stricter|tighter|tighten|faster", r"raise|increase|bump|higher|more"
_STRICTNESS = rf"{_STRICTER}|looser|loosen|relax|less strict|more lenient|slower"
_SHIFTS = rf"{_STRICTNESS}|{_RAISES}|lower|reduce|decrease|cut|shrink|less|cheaper"
_FACTORS = {"double": 2.0, "triple": 3.0, "halve": 0.5}
_EDITS = f"{_REMOVES}|{_PARTS}|{_SHIFTS}|{'|'.join(_FACTORS)}|daily|monthly"


def apply_edits(passage: Passage, existing: Sequence[Intent]) -> tuple[list[Intent], str | None]:
    """Every intent after the edits, and the text that is left to read, if any."""
    intents, edited, classes = list(existing), list[int](), dict[str, None]()
    for clause in passage.clauses():
        removes = _is_removal(passage, clause)
        if not removes and not _is_relative(passage, clause):
            continue
        _refuse_narrowing(passage, clause)
        while end := passage.end_of(r"(?:,|and) [a-z]\S*(?= [.,!]| and|$)", clause.stop - 1):  # "on backup and rsync"
            clause = range(clause.start, end)
        for intent in _named(passage, clause, intents):
            after = _without(passage, clause, intent) if removes else _shifted(passage, clause, intent)
            intents = [each for each in (after if each is intent else each for each in intents) if each]
            classes[intent.traffic_class] = None
        edited += clause
    rest = [at for at in range(len(passage.tokens)) if at not in edited]
    if edited and not {*passage.amounts, *positions((*passage.priorities, *passage.metrics))}.intersection(rest):
        return intents, None
    has_subject = not edited or any(_may_name(passage, at) for at in rest)
    return intents, ("" if has_subject else f"{' and '.join(classes)}: ") + passage.without(edited)


def _refuse_narrowing(passage: Passage, clause: range) -> None:
    """An edit changes a stored intent as a whole, so it explains no schedule, exception or negation."""
    for cue in passage.cues({"narrowing": "@when|but(?! keep| cap| limit| give| make)"} | lexicon.OPERATORS):
        is_of_another_request = cue.start not in clause and passage.says("#", passage.clause(cue.start))
        is_near = cue.start in passage.sentence(clause.start) and not is_of_another_request
        if is_near and not passage.follows(_EDITS, cue.start - 1):
            question = "I cannot tell what {} does to that change. Can you state the new target in full?"
            raise passage.question(question, cue.start, cue.end)


def _may_name(passage: Passage, at: int) -> bool:
    word, phrases = passage.tokens[at].text, (*passage.metrics, *passage.priorities, *passage.find(_EDITS))
    return word.isalpha() and not is_ordinary(word) and at not in positions(phrases)


def _is_removal(passage: Passage, clause: range) -> bool:
    if not passage.says(_REMOVES, clause) or passage.says(rf"#(?! (?:\w+ )?(?:{_CAPS}))|packets?", clause):
        return False
    is_bare = passage.is_only(r"(?:please )?(?:remove|delete) \S+(?: [.!])?", clause.start, clause.stop)
    return is_bare or passage.says(_PARTS, clause) or any(cue.start in clause for cue in passage.metrics)


def _is_relative(passage: Passage, clause: range) -> bool:
    if passage.says(rf"(?:double|triple|halve) (?:\S+ ){{0,4}}(?:{_PARTS}|bandwidth|memory)", clause):
        return True
    shifts = passage.says("by #", clause) and passage.says(_SHIFTS, clause)
    compares = passage.says(rf"(?:make|give|be|get|should) .*# (?:{_SHIFTS})(?! than)", clause)
    is_a_loss = passage.says("perplexity|quality|accuracy|ppl", clause) and not passage.says("budget|target", clause)
    return (shifts or compares) and not is_a_loss and not passage.says(f"{lexicon.OBSERVED}|to #", clause)


def _named(passage: Passage, clause: range, intents: Sequence[Intent]) -> list[Intent]:
    names = {name for intent in intents for name in (intent.name, intent.traffic_class)}
    for span in (clause, passage.sentence(clause.start)):
        words = {class_name(passage.tokens[at].text, names) for at in span}
        if found := [intent for intent in intents if {intent.name, intent.traffic_class} & words]:
            return [intent for intent in found if _selected(passage, clause, intent)] or found
        if any(_may_name(passage, at) for at in span):
            break
    listed = ", ".join(sorted(intent.name for intent in intents)[:12])
    question = f"Which intent does {{}} change: {listed}?" if intents else "{} changes an intent, and there is none."
    raise passage.question(question, clause.start, clause.stop, "{answer} {}")


def _selected(passage: Passage, clause: range, intent: Intent) -> list[Objective]:
    """The objectives that the clause's metric, statistic and kind of bound pick out."""
    named = {cue.name for cue in passage.metrics if cue.start in clause}
    named = named or {cue.name for cue in passage.cues({"latency": "faster|slower", "cost": "cheaper"})}
    stats = {passage.tokens[at].text for at in passage.of_kind("stat") if at in clause}
    chosen = [each for each in intent.objectives if each.metric in named]
    chosen = chosen or [each for each in intent.objectives if not named or named & lexicon.kin_of(each.metric)]
    chosen = [each for each in chosen if not stats or each.stat in stats]
    for phrases, op in ((_CAPS, "<="), (_FLOORS, ">=")):
        if passage.says(phrases, clause):
            return [each for each in chosen if each.op == op and (named or each.metric not in lexicon.SERVICE_LEVELS)]
    return chosen


def _without(passage: Passage, clause: range, intent: Intent) -> Intent | None:
    if passage.says("schedule", clause):
        return changed(intent, when=None, days=(), timezone="UTC", otherwise="serve")
    if passage.says("priority", clause):
        return changed(intent, priority="normal")
    if not passage.says(f"{_OBJECTIVES}|@stat", clause) and not any(cue.start in clause for cue in passage.metrics):
        return None
    kept = [each for each in intent.objectives if each not in _one_or_all(passage, clause, intent)]
    return changed(intent, objectives=kept) if kept or intent.priority != "normal" else None


def _one_or_all(passage: Passage, clause: range, intent: Intent) -> list[Objective]:
    chosen = _selected(passage, clause, intent)
    is_singular = passage.says("cap|limit|ceiling|floor|reservation|objective|target", clause)
    if not chosen or (is_singular and len({each.metric for each in chosen}) > 1):
        question = f"Which objective of {intent.name} is meant? It has {'; '.join(map(str, intent.objectives))}."
        raise passage.question(question, clause.start, answer="{} {answer} ")
    return chosen


def _shifted(passage: Passage, clause: range, intent: Intent) -> Intent:
    amounts = [passage.tokens[at] for at in passage.amounts if at in clause]
    factor = next((factor for word, factor in _FACTORS.items() if passage.says(word, clause)), None)
    chosen, by_strictness = _one_or_all(passage, clause, intent), passage.says(_STRICTNESS, clause)
    if amounts and (unit := amounts[0].unit) != "fraction":
        chosen = [each for each in chosen if unit != "number" and each.metric in lexicon.MEANINGS_OF[unit]]
    if not chosen or len(amounts) != (factor is None) or (not by_strictness and len(chosen) > 1):
        question = f"What should the new target of {intent.name} be? It has {'; '.join(map(str, intent.objectives))}."
        raise NeedsClarification(question, f"{intent.traffic_class}: {{answer}}")

    def shifted(old: Objective) -> dict[str, object]:
        step = amounts[0].value * (old.value if amounts[0].unit == "fraction" else 1) if amounts else 0
        is_up = passage.says(_STRICTER, clause) == (old.op == ">=") if by_strictness else passage.says(_RAISES, clause)
        return old.model_dump() | {"value": float(f"{old.value * (factor or 1) + (step if is_up else -step):.12g}")}

    return changed(intent, objectives=[shifted(each) if each in chosen else each for each in intent.objectives])
