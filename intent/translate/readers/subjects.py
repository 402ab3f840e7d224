"""Whose each target and priority is."""

from collections.abc import Collection
from dataclasses import dataclass

from intent.translate.draft import Subject
from intent.translate.readers.classes import AND
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import DEFAULT_CLASS

_ALL_OF_THEM = (
    r"(?:for|on) (?:both|each|either|all #)(?= [.,;]| classes| tenants|$)|(?:both|each|all|either) of them"
    r"|both(?= classes| tenants| need| should| must| get)|neither(?= may| should| can)"
)


@dataclass
class Mention:
    """One or more subjects that are named together: "chat and agent"."""

    start: int
    end: int
    subjects: list[Subject]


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
        rf"(?:\( )?(?:@match )*(?:\) )?{AND}", mention.end, at
    ):
        return False
    by_comma = passage.tokens[at - 1].text == ","
    in_a_list = len(mention.subjects) > 1 or passage.follows(r"(?:\w+ )?(?:,|and|or) \S+|:|each|all|both", at)
    if by_comma and not in_a_list and len(passage.clause(mention.start)) > 2:  # "to protect chat, batch gets ..."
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
    clause = passage.clause(at)
    if passage.says(_ALL_OF_THEM, clause) and not any(each.start in clause for each in mentions):
        named = [subject for each in mentions if each.start < at for subject in each.subjects]
        if named:
            return tuple(dict.fromkeys(named))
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
    if labelled := [
        each
        for each in mentions
        if passage.is_only(r"\((?: for)?", at + 1, each.start) and passage.follows(r"\)", each.end - 1)
    ]:
        return labelled[0]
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
        if (
            not has_item(last)
            and rivals
            and rivals[0].start == passage.sentence(last.start).start
            and passage.says("it|its|them", clause)
        ):
            return rivals[0]  # "Backup is drowning kv. Hold it to ...": a pronoun goes back to the subject
        return last if has_item(last) else _only(passage, rivals, at)
    idle = [mention for mention in mentions if not any(item in passage.sentence(mention.start) for item in items)]
    return _only(passage, idle, at) if idle else None


def _only(passage: Passage, mentions: list[Mention], at: int) -> Mention:
    distinct = list({tuple(mention.subjects): mention for mention in mentions}.values())
    if len(distinct) > 1:
        names = " or ".join(mention.subjects[0].name for mention in distinct)
        unnamed = passage.without([position for each in mentions for position in range(each.start, each.end)])
        raise NeedsClarification(f"Is {passage.quote(at)} for {names}?", "{answer}: " + unnamed)
    return distinct[0]
