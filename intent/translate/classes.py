"""Which words name classes."""

import re
from collections.abc import Collection

from intent.translate import lexicon
from intent.translate.draft import Opinion
from intent.translate.passage import Passage
from intent.translate.spelling import COMMON_CLASSES, is_ordinary
from intent.vocabulary import DEFAULT_CLASS

_COUNTABLE = {"backup", "checkpoint", "agent", "snapshot", "chat", "trial"}
_IN_PHRASES = {"completion", "batch", "storage", "free"}
_NOUNS = (
    r"class|tenant|tier|traffic|requests?|jobs?|workloads?|flows?|users|customers|team|service|calls|queries"
    r"|streams?|packets?|sessions"
)
_NAMES_SOMETHING_ELSE = (
    r"link|interface|nic|models?|cache|caches|blocks|size|nodes?|gpus?|cluster|region|workers?|launch|incident|outage"
)
_HARDWARE = re.compile(r"(?:ipv|eth|ens|enp|eno|bond|ib|veth|[ahlv]|fp|bf|int|q|sev|e2e|\d+[a-z])\d+\w*|\d.*")
AND = r"(?:(?:\w+ )?(?:,|and|, and|/|\+|or|nor)(?: the| for)?)"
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
        if passage.precedes(r"\(", at) and at - 2 in found:  # "backups (rsync)"
            del found[at]
            continue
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
            and not any(passage.is_only(AND, min(at, other) + 1, max(at, other)) for other in rivals)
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
