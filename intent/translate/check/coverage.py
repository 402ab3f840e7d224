"""Every metric, clause and likely class in a text is used by its draft, or explained, or else asked about."""

import re

from intent.translate.check.refusals import CONFIDENT
from intent.translate.draft import Draft, Opinion
from intent.translate.readers.classes import SURE_OF_NAME, class_name, heads_a_metric, is_bystander
from intent.translate.readers.meanings import Meanings
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Cue, Passage
from intent.translate.scan.spelling import KEYWORDS, is_never_a_name, is_ordinary
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import DEFAULT_CLASS

_BOUND = f"{lexicon.BELOW}|{lexicon.ABOVE}|{lexicon.AT_MOST}|{lexicon.AT_LEAST}|to|at"
_LOSSES = {"quality_loss", "packet_loss"}
_SURE_OF_A_BYSTANDER = 0.9  # with no other class in sight, it is asked about after all
_TRAFFIC = "traffic|requests|packets|calls|queries|jobs|flows|sessions|users"
_GIVES_A_REASON = r"so|because|since|as|otherwise|or|to|if|when|whenever|which|before|after|per|\(|even|despite"
_ALSO_ASKS = rf"{lexicon.WANTS}|too|same|similar|also|likewise|as well|ditto|none"


def no_metric_is_dropped(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    items = [item.at for item in draft.items]
    claimed = {lexicon.COMPLEMENTS.get(claim.meaning, claim.meaning) for claim in draft.claims}
    for cue in Meanings(passage, opinion).unused:
        if _is_covered(cue, claimed):
            continue
        if (
            cue.name in _LOSSES
            and passage.precedes(r"(?:without|no|zero)(?: \w+){0,3}", cue.start)
            and not passage.precedes(r"(?:#|than|matter)(?: \S+)?", cue.start)
        ):
            raise NeedsClarification(
                f"How much {cue.name} is allowed, in percent?",
                passage.answer_template(cue.start, cue.end, "{}, " + cue.name + " at most {answer},"),
            )
        if not _wants_a_value(passage, cue, items):
            continue
        name = passage.quote(cue.start, cue.end)
        if cue.name == "unsupported":
            raise NeedsClarification(f"Setpoint does not control {name}. Can you say it again without that?")
        raise NeedsClarification(
            f"What should the target for {name} be, as a number with its unit?",
            passage.answer_template(cue.start, cue.end, "{} {answer},"),
        )


def _is_covered(cue: Cue, claimed: set[str]) -> bool:
    kin = {"latency": lexicon.TIMES, "bandwidth": ("link_share",), "link_share": ("bandwidth",)}
    return not claimed.isdisjoint((lexicon.COMPLEMENTS.get(cue.name, cue.name), *kin.get(cue.name, ())))


def _wants_a_value(passage: Passage, cue: Cue, items: list[int]) -> bool:
    clause = passage.clause(cue.start)
    if not items:
        return not any(at in clause for at in passage.amounts)
    listed = passage.precedes(r"(?:and|or|nor|as well as|plus|/|\+)(?: the| its| their)?(?: @stat)?", cue.start)
    if any(at in clause for at in items):
        return listed and cue.name != "unsupported"
    if any(at in clause for at in passage.amounts) or passage.is_dismissed(cue):
        return False
    trails = any(passage.sentence(cue.start).start <= at < cue.start for at in items)
    afterthought = trails and cue.name != "unsupported" and not _is_background(passage, clause)
    return afterthought or passage.says(f"{lexicon.VAGUE}|{lexicon.WANTS}", clause)


def _is_background(passage: Passage, clause: range) -> bool:
    opens = range(clause.start, min(clause.start + 2, clause.stop))
    return passage.says(_GIVES_A_REASON, opens) or passage.says(lexicon.OBSERVED, clause)


def no_class_is_dropped(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    named = {subject.name for item in draft.items for subject in item.subjects}
    unnamed = [
        item.at for item in draft.items if any(each.name == DEFAULT_CLASS and not each.match for each in item.subjects)
    ]
    for at in sorted(opinion.tags, key=lambda at: -opinion.tags[at]["class"]):
        word, likelihood = passage.tokens[at].text, opinion.tags[at]["class"]
        if class_name(word, named) in named or not word[0].isalpha():
            continue
        sure = likelihood > _SURE_OF_A_BYSTANDER and named == {DEFAULT_CLASS} and not passage.precedes("from|to", at)
        if is_bystander(passage, at) and not sure:
            continue
        if is_never_a_name(word) and word in KEYWORDS and not passage.precedes("of|for|on", at):
            continue
        needed = 0.5 if is_never_a_name(word) else 0.25 if is_ordinary(word) else 0.02
        placed = heads_a_metric(passage, at) or (passage.follows(_TRAFFIC, at) and not is_ordinary(word))
        suspect = likelihood > needed or (placed and not is_never_a_name(word))
        if unnamed and suspect and not passage.find(lexicon.EVERYONE):
            first = passage.clause(unnamed[0])
            if named == {DEFAULT_CLASS}:
                template = "class {answer}: " + passage.without([at])
            else:
                template = passage.answer_template(first.start, first.stop, "{} for class {answer} ")
            raise NeedsClarification(
                f"Is {passage.quote(at)} the class? Answer with the class's name, or with: default.", template
            )
        least = 0.1 if _has_unsure_owner(passage, opinion, named, at) else 0.2
        if likelihood > least and not is_never_a_name(word) and _is_left_out(passage, opinion, draft, named, at):
            raise NeedsClarification(
                f"What should {passage.quote(at)} get? Say it again with its own target, or without it."
            )


def _owners(passage: Passage, named: set[str], at: int) -> list[int]:
    return [other for other in passage.clause(at) if class_name(passage.tokens[other].text, named) in named]


def _has_unsure_owner(passage: Passage, opinion: Opinion, named: set[str], at: int) -> bool:
    """The model is sure of none of the classes that were taken from this clause."""
    return (
        0 < max((opinion.tag(owner, "class") or 0 for owner in _owners(passage, named, at)), default=0) < SURE_OF_NAME
    )


def _is_left_out(passage: Passage, opinion: Opinion, draft: Draft, named: set[str], at: int) -> bool:
    """Of a likely class that got nothing: is it more than a part of the story?"""
    clause, items = passage.clause(at), [item.at for item in draft.items]
    owners = _owners(passage, named, at)
    if any(item in clause for item in items):  # its clause's target went to a class from elsewhere, or is shared
        listed = passage.precedes("and|or|nor|as well as|/|\\+", at) or passage.follows("and|or|nor|/|\\+", at)
        addressed = passage.precedes("for|on", at) and opinion.tags[at]["class"] > 0.5
        return listed or addressed or not owners or _has_unsure_owner(passage, opinion, named, at)
    if owners or any(amount in clause for amount in passage.amounts) or _is_background(passage, clause):
        return False
    trails = any(passage.sentence(at).start <= item < at for item in items)
    leads_a_list = passage.follows(r"(?:,|and) \S+", at) and class_name(passage.tokens[at + 2].text, named) in named
    if leads_a_list:
        return passage.follows("and", at) or len(clause) <= 2
    asks = passage.says(_ALSO_ASKS, clause) and not passage.says(lexicon.DISMISSES, clause)
    return trails or (asks and at > min(items))


def no_clause_is_ignored(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    items = [item.at for item in draft.items]
    timed = any(claim.meaning in lexicon.TIMES for claim in draft.claims)
    for at, token in enumerate(passage.tokens):
        clause = passage.clause(at)
        if token.kind == "word" and not any(item in clause for item in (*items, *passage.amounts)) and items:
            wished = sum((opinion.tag(word, "wish") or 0) > CONFIDENT for word in clause) >= 2
            limited = passage.is_only(
                r"(?:(?:and|but|also|,|then) )*(?:cap|limit|throttle|reserve)(?: [a-z]+){1,4}(?: \.)?",
                clause.start,
                clause.stop,
            )
            wished |= passage.is_only(
                rf"(?:and|but) (?:keep|make) \S+ (?:{lexicon.VAGUE})(?: \.)?", clause.start, clause.stop
            )
            if wished or (limited and not any(item > at and item in passage.sentence(at) for item in items)):
                raise NeedsClarification(
                    f"What number goes with {passage.quote(clause.start, clause.stop)}?",
                    passage.answer_template(clause.start, clause.stop, "{} {answer}"),
                )
        unread = re.fullmatch(r"p\d+", token.text) or (token.text[0].isdigit() and passage.precedes(_BOUND, at))
        if token.kind == "word" and unread and (token.text[0] != "p" or timed):
            raise NeedsClarification(
                f"I could not read {passage.quote(at)}. What is it?", passage.answer_template(at, at + 1, "{answer}")
            )
        opens = passage.is_only("(?:(?:,|and|then|also|please) ?)*", clause.start, at)
        idle = items and not any(item in clause for item in items)
        if (
            opens
            and idle
            and passage.follows(
                f"(?:{lexicon.OTHER_ACTIONS})(?! (?:is|are|was|and|should|must|needs|traffic|:|,)) [a-z@#]\\S*", at - 1
            )
        ):
            raise NeedsClarification(
                f"Setpoint cannot {passage.quote(at, clause.stop)}: an intent states targets. Can you say it "
                "without that?"
            )
        if token.kind == "amount" and token.unit == "number" and passage.precedes(r"@match (?:,|and|or)", at):
            raise NeedsClarification(
                "An intent matches one port or one range. Can you state each port with its own target?"
            )
