"""Which words name classes."""

import re
from collections.abc import Collection

from intent.translate.draft import Opinion
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Passage
from intent.translate.scan.spelling import COMMON_CLASSES, is_never_a_name, is_ordinary
from intent.vocabulary import DEFAULT_CLASS

SURE_OF_NAME = 0.9
_COUNTABLE = {"backup", "checkpoint", "agent", "snapshot", "chat", "trial"}
_IN_PHRASES = {"completion", "batch", "storage", "free"}
_NOUNS = (
    r"class|tenant|tier|traffic|requests?|jobs?|workloads?|flows?|users|customers|team|service|calls|queries"
    r"|streams?|packets?|sessions"
)
_NAMES_SOMETHING_ELSE = (
    r"link|interface|nic|models?|cache|caches|blocks|size|nodes?|gpus?|cluster|region|workers?|launch|incident|outage"
    r"|criteria"
)
_TAKES_A_CLASS = "cap|limit|throttle|give|keep|treat|mark|make|guarantee|promise|restrict|prioritize|deprioritize"
_ALSO_NAMES = "hand ?offs?|egress|spinner|turnaround|share|price|success|cached|scavenger"
_MACHINES = "(?:host|server|machine|node|client|connection)s?"
_THE_WHOLE = "model|system|cluster|server|gateway|platform|fleet|engine|service|deployment|box"
_QUALIFIERS = "aggregate|sustained|typical|tail|peak|output|generation|serving|network|model|cumulative|effective"
_HEADINGS = "acceptance|criteria|owner|subject|note|context|status|decisions?|todo|update|team|regards|cheers"
_HARDWARE = re.compile(r"(?:ipv|eth|ens|enp|eno|bond|ib|veth|[ahlv]|fp|bf|int|q|sev|e2e|\d+[a-z])\d+\w*|\d.*")
AND = rf"(?:(?:(?:{_NOUNS}|bot|app|uploads|transfers) )?(?:,|and|, and|/|\+|or|nor|as well as)(?: the| for| on)?)"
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
_PHRASES_IN_ONE = "|".join(_PHRASES)


def class_name(word: str, known: Collection[str]) -> str:
    """The cluster's spelling where there is one. "Cap backups" is about the class backup."""
    singular = word.removesuffix("s")
    variants = (word, singular, f"{word}s", word.replace("_", "-"), word.replace("-", "_"))
    return next((name for name in variants if name in known), singular if singular in _COUNTABLE else word)


def plain_names(passage: Passage, opinion: Opinion, known: Collection[str]) -> set[int]:
    """The words that the model is sure are classes, whatever else the lexicon would make of them."""
    firm = [
        cue
        for cue in (*passage.metrics, *passage.priorities, *passage.zeros)
        if cue.end - cue.start > 1
        or not (cue.name == "unsupported" or passage.is_only(_ALSO_NAMES, cue.start, cue.end))
    ]
    phrases = (*firm, *passage.find(f"{lexicon.EVERYONE}|{lexicon.VAGUE_HOURS}"))
    inside = {at for cue in phrases for at in range(cue.start, cue.end)}
    return {
        at
        for at, tags in opinion.tags.items()
        if at not in inside
        and (word := passage.tokens[at].text) != "kv"
        and not _names_something_else(passage, at)
        and tags["class"] > (0.5 if word in known else SURE_OF_NAME)
        and (word in known or not is_never_a_name(word))
    }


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
    # Beside a name in lower case, one with a capital is more likely a person or a department.
    found = {at: value - 0.5 * _is_capitalized(passage, at) for at, value in strength.items() if value}
    for at in list(found):
        if passage.precedes(r"\(", at) and at - 2 in found:  # "backups (rsync)"
            del found[at]
            continue
        if at - 1 in found and found[at - 1] + 0.5 >= found[at]:  # "the voice assistant"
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


def _is_capitalized(passage: Passage, at: int) -> bool:
    return passage.text[passage.tokens[at].start].isupper()


def is_bystander(passage: Passage, at: int) -> bool:
    """A word that may look like a class, but is part of a phrase, or names a link, a model or whoever is speaking."""
    phrases = (*passage.metrics, *passage.priorities, *passage.find(f"{lexicon.EVERYONE}|{lexicon.VAGUE_HOURS}"))
    return any(cue.start <= at < cue.end for cue in phrases) or _names_something_else(passage, at)


def _names_something_else(passage: Passage, at: int) -> bool:
    def is_one_of(words: str) -> bool:
        return bool(re.fullmatch(words, passage.tokens[at].text))

    if passage.follows("class|tenant|tier", at):
        return False
    return (
        (passage.follows(_NAMES_SOMETHING_ELSE, at) and not any(cue.start == at + 1 for cue in passage.metrics))
        or (passage.follows("said|says|asked|signed|approved|thinks", at) and not passage.precedes("with|for", at))
        or (is_one_of(_MACHINES) and passage.follows(r"(?:in|on|to|from) (?:\w+ )?@match", at))
        or (is_one_of(_THE_WHOLE) and passage.precedes("the|our|whole|entire|this", at))
        or (is_one_of(_QUALIFIERS) and any(cue.start == at + 1 for cue in passage.metrics))
        or (is_one_of(_HEADINGS) and _is_capitalized(passage, at) and passage.follows("[:,]", at))
        or (passage.follows("(?:@match )+(?:down|back) to", at) and not passage.precedes(r"\w+", at))  # a verb
    )


def _strength(passage: Passage, at: int, likelihood: float | None, known: Collection[str], lexical: bool) -> int:
    """0 for no class, and up to 4 for a certain one. `lexical` words have another use in the lexicon."""
    word = passage.tokens[at].text
    name = class_name(word, known)
    ordinary = is_ordinary(word) or lexical
    if word == "kv" and passage.follows("transfers?|cache", at):
        return _kv_as_class(passage, at)
    if name in known and name not in (DEFAULT_CLASS, "kv", "batch") and not ordinary:
        return 4
    if name == DEFAULT_CLASS or _names_something_else(passage, at) or (word == "kv" and is_bystander(passage, at)):
        return 0
    called = passage.precedes("(?:class|tenant|named|called)(?: [=:])?", at) or passage.follows("class|tenant|tier", at)
    if (called or name in known) and not ordinary:
        return 4
    usual = name.removesuffix("s") in COMMON_CLASSES or name in COMMON_CLASSES
    framed = _framed(passage, at)
    if _HARDWARE.fullmatch(word) or (not usual and is_bystander(passage, at)):
        return 0
    if lexical and not usual and not called and (likelihood or 0) <= (0.5 if framed else SURE_OF_NAME):
        return 0
    if word in passage.possessors and not is_never_a_name(word) and not is_bystander(passage, at):
        return 3
    if likelihood is None:
        if word == "free" or ordinary:
            return 3 * (usual and (passage.follows(f"{_NOUNS}|:|gets?|must", at) or passage.precedes("for|cap", at)))
        return 3 if usual else 2 * (framed and not word.endswith(("ly", "ed")))
    if is_never_a_name(word):
        return 2 * (not lexical and likelihood > (0.5 if called or name in known else 0.98 if framed else 1))
    if likelihood > SURE_OF_NAME:
        return 3
    if ordinary or word == "free":
        likely = likelihood > (0.3 if called or name in known or framed else 0.75)
        return 2 * (likely or (not lexical and _stands_as_a_name(passage, at) and likelihood > 0.05))
    if usual:
        return 3 * (framed or likelihood > 0.15)
    return 2 * (likelihood > (0.15 if framed else 0.5) or _stands_as_a_name(passage, at))


def _kv_as_class(passage: Passage, at: int) -> int:
    """In "kv transfers" it is a class on the link, but part of a metric's name beside a time."""
    units = {passage.tokens[amount].unit for amount in passage.amounts if amount in passage.clause(at)}
    return "time" not in units and ("bandwidth" in units or passage.says("link|pipe|bandwidth", passage.clause(at)))


def _stands_as_a_name(passage: Passage, at: int) -> bool:
    """Where hardly anything else can: "95% of lookup requests", "talk itl p99 < 40ms", "acme called, so raise them"."""
    if passage.precedes("# of", at):
        return passage.follows("requests|calls|queries|packets", at) and not passage.tokens[at].text.endswith("ed")
    terse = heads_a_metric(passage, at) and passage.follows(r"(?:\S+ ){1,3}(?:@stat )?[<>]=? #", at)
    referred_to = at == 0 and passage.follows(r"\w+ed", at) and passage.says("them", passage.sentence(at))
    return terse or (referred_to and not _is_capitalized(passage, at))


def heads_a_metric(passage: Passage, at: int) -> bool:
    """It opens its clause and a metric follows, so it is a class or else a verb."""
    phrases = (*passage.metrics, *passage.cues(lexicon.HINT_PHRASES))
    before_a_metric = passage.follows("@stat", at) or any(
        cue.start == at + 1 and not passage.follows("to|by", cue.end - 1) for cue in phrases
    )
    return _leads(passage, at) and before_a_metric and not passage.says(_PHRASES_IN_ONE, range(at, at + 1))


def _leads(passage: Passage, at: int) -> bool:
    start = passage.clause(at).start
    return at == start + (passage.tokens[start].text in (",", "and"))


def _framed(passage: Passage, at: int) -> bool:
    """Standing where a class usually does."""
    if passage.precedes(f"for|for the|both|{_TAKES_A_CLASS}", at):
        return True
    if at - 1 == passage.sentence(at).start and passage.precedes("on", at) and passage.follows(",", at):
        return True
    if passage.follows(rf"{_NOUNS}|should|must|needs?|wants|expects|gets?|may|can|:|→|->|⇒|=>", at):
        return True
    return _leads(passage, at) and (
        passage.follows(r"@\w+|#|[<>]=?|[/|•=-]|is|on|\(|and", at)
        or any(cue.start == at + 1 for cue in (*passage.metrics, *passage.priorities))
    )
