"""Which words name classes, and whose each target is."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from intent.translate import lexicon
from intent.translate.draft import Opinion, Subject
from intent.translate.passage import Passage
from intent.translate.spelling import COMMON_CLASSES, is_ordinary
from intent.translate.tokens import Doubt
from intent.vocabulary import DEFAULT_CLASS

_COUNTABLE = {"backup", "checkpoint", "agent", "snapshot", "chat", "trial"}
_IN_PHRASES = {"completion", "batch", "storage", "free"}
_NOUNS = r"class|tenant|tier|traffic|requests?|jobs?|workloads?|flows?|users|customers|team|service|calls|queries|streams?|packets?|sessions"
_NAMES_SOMETHING_ELSE = (
    r"link|interface|nic|models?|cache|caches|blocks|size|nodes?|gpus?|cluster|region|workers?|launch|incident|outage"
)
_HARDWARE = re.compile(r"(?:eth|ens|enp|eno|bond|ib|veth|[ahlv]|fp|bf|int|q|sev|e2e|\d+[a-z])\d+\w*|\d.*")
_AND = r"(?:(?:\w+ )?(?:,|and|, and|/|\+|or|nor)(?: the| for)?)"
_PHRASES = (
    lexicon.WANTS,
    lexicon.OBSERVED,
    lexicon.BELOW,
    lexicon.ABOVE,
    lexicon.AT_MOST,
    lexicon.AT_LEAST,
    lexicon.NEEDS,
    lexicon.ALWAYS,
    lexicon.CHANGES,
    lexicon.VAGUE,
)


@dataclass
class Mention:
    """One or more subjects that are named together: "chat and agent"."""

    start: int
    end: int
    subjects: list[Subject]


def class_name(word: str, known: Collection[str]) -> str:
    """The cluster's spelling where there is one. "Cap backups" is about the class backup."""
    singular = word.removesuffix("s")
    variants = (word, singular, f"{word}s", word.replace("_", "-"), word.replace("-", "_"))
    return next((name for name in variants if name in known), singular if singular in _COUNTABLE else word)


def find_classes(passage: Passage, opinion: Opinion, known: Collection[str]) -> dict[int, str]:
    """By position. A word that is merely likely yields to a certain one in its clause."""
    taken = {at for cue in (*passage.metrics, *passage.priorities, *passage.zeros) for at in range(cue.start, cue.end)}
    lexical = {at for phrases in _PHRASES for cue in passage.find(phrases) for at in range(cue.start, cue.end)}
    strength = {
        at: _strength(passage, at, opinion.tag(at, "class"), known, at in lexical)
        for at in passage.of_kind("word")
        if (at not in taken or passage.tokens[at].text in {*known, *COMMON_CLASSES} - _IN_PHRASES)
        and re.fullmatch(r"[a-z][a-z\d_-]*", passage.tokens[at].text)
    }
    found = {at: value for at, value in strength.items() if value}
    for at in list(found):
        if at - 1 in found and found[at - 1] >= found[at]:  # "the voice assistant"
            del found[at]
            continue
        rivals = [other for other in found if other in passage.clause(at) and found[other] > found[at]]
        has_own_target = (
            sum(amount in passage.clause(at) for amount in passage.amounts) > 1
            and at + 1 not in rivals
            and at - 1 not in rivals
        )
        if (
            rivals
            and not has_own_target
            and not any(passage.is_only(_AND, min(at, other) + 1, max(at, other)) for other in rivals)
        ):
            del found[at]
    return {at: class_name(passage.tokens[at].text, known) for at in found}


def _strength(passage: Passage, at: int, likelihood: float | None, known: Collection[str], lexical: bool) -> int:
    word = passage.tokens[at].text
    name = class_name(word, known)
    ordinary = is_ordinary(word) or lexical
    if (
        word == "kv"
        and any(cue.start <= at < cue.end for cue in passage.metrics)
        and not passage.follows("transfers?|cache", at)
    ):
        return 0
    if name == DEFAULT_CLASS or (
        passage.follows(_NAMES_SOMETHING_ELSE, at)
        and not passage.follows("cache", at)
        and (name not in known or name in ("kv", "batch"))
    ):
        return 0
    if name in known and not ordinary:
        return 4
    if (
        word == "free"
        and at != passage.sentence(at).start
        and not passage.follows(f"{_NOUNS}|:|gets?|should|must|may", at)
        and not passage.precedes("for|cap|limit|throttle|class", at)
    ):
        return 0
    if (
        passage.follows("said|says|asked|signed|approved|thinks", at)
        and not passage.precedes("with|for", at)
        and name not in known
    ):
        return 0
    if word == "kv" and passage.follows("transfers?|cache", at):  # a class on the link, but part of a metric's name
        units = {passage.tokens[amount].unit for amount in passage.amounts if amount in passage.clause(at)}
        return (
            1
            if "time" not in units and ("bandwidth" in units or passage.says("link|pipe|bandwidth", passage.clause(at)))
            else 0
        )
    if (
        lexical
        and word in COMMON_CLASSES
        and ((likelihood or 0) > 0.5 or passage.follows(f"{_NOUNS}|:", at) or passage.precedes("for", at))
    ):
        return 3
    called = passage.precedes(r"(?:class|tenant|named|called)(?: =)?", at) or passage.follows("class|tenant|tier", at)
    if ordinary:
        noun = not lexical and (likelihood or 0) > (0.5 if called or name in known else 0.995)
        return 2 if noun and (called or name in known or passage.follows(":", at)) else 0
    if called:
        return 4
    if name.removesuffix("s") in COMMON_CLASSES or name in COMMON_CLASSES:
        return 3 if likelihood is None or likelihood > 0.02 or _framed(passage, at) else 0
    if _HARDWARE.fullmatch(word):
        return 0
    if likelihood is None:
        return 2 if _framed(passage, at) and not word.endswith(("ly", "ed")) else 0
    return 2 if likelihood > (0.1 if _framed(passage, at) else 0.6) else 0


def _framed(passage: Passage, at: int) -> bool:
    """Standing where a class usually does."""
    if passage.precedes(
        r"for|for the|cap|limit|throttle|give|keep|treat|mark|make|guarantee|restrict|both|prioritize|deprioritize", at
    ):
        return True
    if passage.follows(rf"{_NOUNS}|should|must|needs?|gets?|may|can|:|→|->", at):
        return True
    leads = at == passage.clause(at).start + (passage.tokens[passage.clause(at).start].text in (",", "and"))
    return leads and (
        passage.follows(r"@\w+|#|[<>]=?|is|on|\(|and", at)
        or any(cue.start == at + 1 for cue in (*passage.metrics, *passage.priorities))
    )


def find_mentions(passage: Passage, classes: dict[int, str], items: Collection[int]) -> list[Mention]:
    """Classes with their matches. A match beside no class narrows `default`. `items` are targets and priorities."""
    names = dict(classes)
    for cue in passage.find(lexicon.EVERYONE) if classes else ():
        in_phrase = any(each.start <= cue.start < each.end for each in passage.metrics)
        if (
            not in_phrase
            and not any(at in passage.clause(cue.start) for at in classes)
            and any(at in passage.clause(cue.start) or passage.follows("[,:]", cue.end - 1) for at in items)
        ):
            names[cue.start] = DEFAULT_CLASS
    subjects = {at: Subject(name) for at, name in names.items()}
    for at, match in _matches(passage).items():
        owner = _owner_of_match(
            passage, at, {other: each for other, each in subjects.items() if other in classes and not each.match}, items
        )
        subjects[at if owner is None else owner] = Subject(DEFAULT_CLASS if owner is None else names[owner], match)
    for at, subject in subjects.items():
        matched = {each for each in subjects.values() if each.name == subject.name != DEFAULT_CLASS and each.match}
        subjects[at] = matched.pop() if len(matched) == 1 else subject

    mentions: list[Mention] = []
    for at in sorted(subjects):
        if mentions and _continues(passage, mentions[-1], at, items):
            mentions[-1].subjects += [subjects[at]] * (subjects[at] not in mentions[-1].subjects)
            mentions[-1].end = at + 1
        else:
            mentions.append(Mention(at, at + 1, [subjects[at]]))
    return mentions


def _continues(passage: Passage, mention: Mention, at: int, items: Collection[int]) -> bool:
    """ "for chat and agent" is one mention, but not in "40ms for chat and agent under 90ms"."""
    if any(mention.start < item < at for item in items) or not passage.is_only(
        rf"(?:\( )?(?:@match )*(?:\) )?{_AND}", mention.end, at
    ):
        return False
    return not all(
        any(item in passage.clause(end) for item in items) for end in (mention.start, at)
    ) or at in passage.clause(mention.start)


def _matches(passage: Passage) -> dict[int, tuple[tuple[str, str], ...]]:
    groups: dict[int, dict[str, str]] = {}
    start = previous = -1
    for at in passage.of_kind("match"):
        fields = passage.tokens[at].fields
        near = (
            groups
            and at in passage.sentence(previous)
            and at - previous < 6
            and not passage.says("#", range(previous, at))
        )
        if not near or fields.keys() & groups[start].keys():
            start = at
        groups[start], previous = groups.get(start, {}) | fields, at
    return {at: tuple(sorted(fields.items())) for at, fields in groups.items()}


def _owner_of_match(passage: Passage, at: int, classes: dict[int, Subject], items: Collection[int]) -> int | None:
    if beside := [other for other in classes if other in passage.clause(at)]:
        return min(beside, key=lambda other: abs(other - at))
    has_own_item = any(item in passage.clause(at) for item in items)
    for other in sorted(classes, key=lambda other: (other > at, abs(other - at))):
        served = any(item in passage.clause(other) or min(at, other) < item < max(at, other) for item in items)
        if not (has_own_item and served):
            return other
    return None


def owners(passage: Passage, mentions: list[Mention], items: list[int], at: int) -> tuple[Subject, ...]:
    """Whose the target or priority at a position is."""
    mention = _mention_of(passage, mentions, items, at)
    if mention is None:
        return (Subject(DEFAULT_CLASS),)
    run = passage.listed_with(at) if at in passage.amounts else []
    if len(run) == len(mention.subjects) > 1:
        return (mention.subjects[run.index(at)],)
    return tuple(mention.subjects)


def _mention_of(passage: Passage, mentions: list[Mention], items: list[int], at: int) -> Mention | None:
    def within(span: range) -> list[Mention]:
        return [mention for mention in mentions if mention.start < span.stop and mention.end > span.start]

    def has_item(mention: Mention, side: int = 0) -> bool:
        span = range(passage.clause(mention.start).start, passage.clause(mention.end - 1).stop)
        return any(item in span and side * (item - mention.start) >= 0 for item in items)

    clause, sentence = passage.clause(at), passage.sentence(at)
    if beside := within(clause):
        own_items = [item for item in items if item in clause]
        if len(own_items) == 1:  # what stands before a colon only introduces
            beside = [each for each in beside if not passage.says(":", range(each.end, at))] or beside
        if len(own_items) == 1:
            return _only(passage, beside, at)
        before, after = [each for each in beside if each.start < at], [each for each in beside if each.start > at]
        class_first = beside[0].start < own_items[0]
        return before[-1] if before and (class_first or not after) else after[0]

    earlier = [mention for mention in mentions if mention.start < at]
    later = [mention for mention in within(sentence) if mention.start > at]
    # "a and b for chat, c and d for batch": a class that follows its target also owns what leads up to it.
    if (
        later
        and (
            not earlier
            or (earlier[-1].start in sentence and has_item(earlier[-1], -1) and not has_item(earlier[-1], 1))
        )
        and (earlier or not has_item(later[0], 1) or passage.precedes("for", later[0].start))
    ):
        return later[0]
    if (
        later
        and earlier
        and earlier[-1].start not in sentence
        and passage.precedes("for|for the", later[0].start)
        and not has_item(later[0], 1)
    ):
        return later[0]
    if earlier:
        active = [mention for mention in earlier if has_item(mention) or mention.start in sentence]
        last = (active or earlier)[-1]
        rivals = [
            each
            for each in within(passage.clause(last.start) if active else passage.sentence(last.start))
            if each.start < at
        ]
        return last if has_item(last) else _only(passage, rivals, at)
    idle = [mention for mention in mentions if not any(item in passage.sentence(mention.start) for item in items)]
    return _only(passage, idle, at) if idle else None


def _only(passage: Passage, mentions: list[Mention], at: int) -> Mention:
    distinct = list({tuple(mention.subjects): mention for mention in mentions}.values())
    if len(distinct) > 1:
        names = " or ".join(mention.subjects[0].name for mention in distinct)
        unnamed = passage.without([position for each in mentions for position in range(each.start, each.end)])
        raise Doubt(f"Is {passage.quote(at)} for {names}?", "{answer}: " + unnamed)
    return distinct[0]
