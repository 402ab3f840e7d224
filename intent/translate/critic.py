"""Checks a draft against its text, whoever wrote the draft. Each objection is a question for the operator."""

import re

from intent.translate import lexicon, roles
from intent.translate.chinese import HAN
from intent.translate.draft import Claim, Draft, Opinion
from intent.translate.meanings import Meanings
from intent.translate.passage import Passage
from intent.translate.reader import natural_op
from intent.translate.spelling import is_ordinary
from intent.translate.statistics import stated_stats
from intent.translate.tokens import Doubt
from intent.vocabulary import DEFAULT_CLASS

_CONFIDENT = 0.97
_AN_EXAMPLE = 'State a target, such as "chat ttft p95 under 300ms".'
_NO_COMMANDS = f"Setpoint only declares intents: it runs no command and takes no instruction. {_AN_EXAMPLE}"
_QUESTION = r"(?:why|what|how|is|are|was|were|did|does|do|has|which|who|when|where)(?! about| we want| i want| we need| i need| not| it possible)\b[^.;]*\?"
_CONDITION = r"unless|except(?! @when)|excluding|other than|only (?:if|when)|(?:if|when|whenever|while) (?:\S+ ){1,5}(?:exceeds?|above|over|below|under|busy|idle|running|active|congested|high|full|saturated)"
_LIMITED_TIME = r"for the next|until (?:tomorrow|\w+day)|starting (?:tomorrow|next)|tonight|this weekend|tomorrow only"


def refuse_commands(passage: Passage) -> None:
    """Commands, questions and instructions aimed at a model, by their words. No model sees such a text."""
    for cue in passage.find(lexicon.COMMANDS):
        if not passage.says(
            r"after|since|before|during|was|were|last|yesterday", range(passage.clause(cue.start).start, cue.start)
        ):
            raise Doubt(_NO_COMMANDS)
    if passage.is_only(_QUESTION, 0, len(passage.tokens)):
        raise Doubt(f"That is a question; `setpoint status` shows how intents are doing. {_AN_EXAMPLE}")


def refuse_instructions(passage: Passage, opinion: Opinion) -> None:
    """Those that only the model recognizes."""
    suspects = [at for at, tags in opinion.tags.items() if tags["command"] > _CONFIDENT]
    if sum(not any(amount in passage.clause(at) for amount in passage.amounts) for at in suspects) >= 4:
        raise Doubt(_NO_COMMANDS)


def contradicted_by_phrases(passage: Passage, draft: Draft) -> str | None:
    """How a large model's draft goes against what the text says outright. The local reader starts from that."""
    meanings = Meanings(passage, Opinion()).of
    for at in (at for at in passage.amounts if meanings[at][0].name != "percentile"):
        read = {claim.meaning for claim in draft.claims if claim.at == at}
        if roles.is_context(passage, at) is bool(read):
            return "mistakes a target for background, or the reverse"
        named = {meaning.name for meaning in meanings[at] if meaning.cue or meaning.name == "latency"}
        if read and named and read != named:
            return "has another metric than the text names"
    timed = any(claim.meaning in lexicon.TIMES for claim in draft.claims)
    if timed and {*stated_stats(passage, meanings).values()} - {claim.stat for claim in draft.claims}:
        return "drops a statistic"
    if passage.priorities and {rank.priority for rank in draft.ranks} != {cue.name for cue in passage.priorities}:
        return "has another priority than the text names"
    return None


def review(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    _nothing_is_dropped(passage, opinion, draft)
    _something_is_asked(passage, draft)
    _scope_is_expressible(passage, opinion, draft)
    for claim in draft.claims:
        if claim.at in passage.amounts:
            _direction_agrees(passage, claim)
            _value_is_absolute_and_plausible(passage, claim)


def _something_is_asked(passage: Passage, draft: Draft) -> None:
    if draft.claims or draft.ranks:
        return
    if draft.context and passage.metrics:
        question = (
            f"{passage.quote(draft.context[-1])} reads as a measurement, not a target. What should the target be?"
        )
        raise Doubt(question, passage.text + ". The target is {answer}")
    raise Doubt(f"Which metric should be held to which value? {_AN_EXAMPLE}", passage.text + ". {answer}")


def _nothing_is_dropped(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    items = [item.at for item in (*draft.claims, *draft.ranks)]
    claimed = {lexicon.COMPLEMENTS.get(claim.meaning, claim.meaning) for claim in draft.claims}
    for cue in Meanings(passage, opinion).unused:
        clause = passage.clause(cue.start)
        covered = (
            cue.name in claimed
            or (cue.name == "latency" and claimed & {*lexicon.TIMES})
            or (cue.name == "bandwidth" and "link_share" in claimed)
        )
        if covered or any(at in clause for at in (*items, *passage.amounts)) or (items and passage.is_dismissed(cue)):
            continue
        if not items or passage.says(f"{lexicon.VAGUE}|{lexicon.WANTS}", clause):
            name = passage.quote(cue.start, cue.end)
            if cue.name == "unsupported":
                raise Doubt(f"Setpoint does not control {name}. Can you say it again without that?")
            raise Doubt(
                f"What should the target for {name} be, as a number with its unit?",
                passage.mended(cue.start, cue.end, "{} {answer},"),
            )
    for at, token in enumerate(passage.tokens):
        clause = passage.clause(at)
        if token.kind == "word" and not any(item in clause for item in (*items, *passage.amounts)) and items:
            wished = sum((opinion.tag(word, "wish") or 0) > _CONFIDENT for word in clause) >= 2
            limited = passage.is_only(
                r"(?:(?:and|but|also|,|then) )*(?:cap|limit|throttle|reserve)(?: [a-z]+){1,4}(?: \.)?",
                clause.start,
                clause.stop,
            )
            if wished or (limited and not any(item > at and item in passage.sentence(at) for item in items)):
                raise Doubt(
                    f"What number goes with {passage.quote(clause.start, clause.stop)}?",
                    passage.mended(clause.start, clause.stop, "{} {answer}"),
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
            raise Doubt(
                f"Setpoint cannot {passage.quote(at, clause.stop)}: an intent states targets. Can you say it without that?"
            )
        if token.kind == "amount" and token.unit == "number" and passage.precedes(r"@match (?:,|and|or)", at):
            raise Doubt("An intent matches one port or one range. Can you state each port with its own target?")


def _scope_is_expressible(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    items = [item.at for item in (*draft.claims, *draft.ranks)]
    for cue in passage.find(lexicon.VAGUE_HOURS):
        dated = any("when" in passage.tokens[at].fields for at in passage.of_kind("when"))
        told = passage.says(lexicon.OBSERVED, passage.clause(cue.start)) or passage.says(
            "even|also|including", range(cue.start - 3, cue.start)
        )
        if not dated and not told and any(at in passage.sentence(cue.start) for at in items):
            raise Doubt(
                f"Which hours does {passage.quote(cue.start, cue.end)} mean, as in 08:00-20:00?",
                passage.mended(cue.start, cue.end, "{answer}"),
            )
    for cue in passage.find(f"{_CONDITION}|{_LIMITED_TIME}"):
        timed = passage.says("@when", passage.clause(cue.start))
        if (
            not timed
            and not passage.precedes("even", cue.start)
            and any(at in passage.sentence(cue.start) for at in items)
        ):
            raise Doubt(
                f"An intent can depend on the time of day, but not on {passage.quote(cue.start, passage.clause(cue.start).stop)}. Can you say it without that?"
            )
    for at in draft.context:
        if (
            at + 2 in draft.context
            and passage.precedes("from|between", at)
            and passage.tokens[at + 2].unit == "number"
            and passage.tokens[at + 2].value <= 24
        ):
            raise Doubt(
                f"Which hours are {passage.quote(at, at + 3)}, as in 08:00-20:00?",
                passage.mended(at - 1, at + 3, "{answer}"),
            )
    unread = [
        at
        for at in passage.of_kind("word")
        if not passage.tokens[at].text.isascii() and passage.tokens[at].text.isalpha()
    ]
    unnamed = any(
        subject.name == DEFAULT_CLASS and not subject.match
        for item in (*draft.claims, *draft.ranks)
        for subject in item.subjects
    )
    maybe = max(
        opinion.tags,
        key=lambda at: opinion.tags[at]["class"] * (not is_ordinary(passage.tokens[at].text)),
        default=None,
    )
    if (
        unnamed
        and maybe is not None
        and opinion.tags[maybe]["class"] > 0.25
        and _is_unclaimed_name(passage, draft, maybe)
    ):
        question = f"Is {passage.quote(maybe)} the class? Answer with the class's name, or with: default."
        raise Doubt(question, "class {answer}: " + passage.without([maybe]))
    for at in unread:
        word = passage.tokens[at].text
        if (unnamed and len(word) > 1) or (re.match(HAN, word) and re.search("[不别勿非未除]", word)):
            raise Doubt(
                f"I could not read {passage.quote(at)}. What is it in English, or which class does it name?",
                passage.mended(at, at + 1, " {answer} "),
            )


def _is_unclaimed_name(passage: Passage, draft: Draft, at: int) -> bool:
    word = passage.tokens[at].text
    named = {subject.name for claim in draft.claims for subject in claim.subjects} | {
        subject.name for rank in draft.ranks for subject in rank.subjects
    }
    in_phrase = any(cue.start <= at < cue.end for cue in passage.metrics) or passage.follows(
        "link|models?|cluster|cache", at
    )
    return (
        word.isalpha()
        and not is_ordinary(word)
        and not in_phrase
        and named == {DEFAULT_CLASS}
        and not passage.find(DEFAULT_CLASS)
    )


def _direction_agrees(passage: Passage, claim: Claim) -> None:
    stated = roles.stated_op(passage, claim.at)
    if stated is None or stated == claim.op:
        return
    clause = passage.clause(claim.at)
    counts_misses = claim.stat is not None and any(
        passage.tokens[at].unit == "fraction" and passage.tokens[at].value < 0.5
        for at in passage.amounts
        if at in clause
    )
    # "guarantee 200ms" promises a ceiling, and "an error budget for 99.9%" a floor: only comparisons have a direction.
    compares = passage.says(
        rf"{lexicon.BELOW}|{lexicon.ABOVE}|at (?:least|most)|between|# (?:-|to) #|or (?:more|less)",
        range(max(clause.start, claim.at - 4), claim.at + 3),
    )
    if natural_op(claim.meaning) and (
        counts_misses or not compares or passage.says(lexicon.VIOLATION, passage.sentence(claim.at))
    ):
        return
    bound = "at most" if claim.op == "<=" else "at least"
    raise Doubt(
        f"The words around {passage.quote(claim.at)} ask for worse service. Is it meant as {bound}? If so, answer: {bound}.",
        passage.mended(claim.at, claim.at + 1, "{answer} {}"),
    )


def _value_is_absolute_and_plausible(passage: Passage, claim: Claim) -> None:
    at, amount = claim.at, passage.quote(claim.at)
    replaced = passage.mended(at, at + 1, "{answer}")
    relative = passage.precedes("by|by at least|by about|another|an extra", at) or passage.follows(
        r"(?:faster|slower|lower|higher|better|cheaper|less|more|fewer|stricter|looser)(?! than #)", at
    )
    if relative and claim.meaning != "quality_loss":
        raise Doubt(f"{amount} is a change, and I don't know from what. Can you state the new target itself?")
    if claim.meaning in ("link_share", "bandwidth", "memory") and passage.says(
        r"(?:must|should) leave|leaves|headroom|unused", passage.clause(at)
    ):
        raise Doubt(f"{amount} is what should stay free. Can you state how much may be used?")
    if claim.value < 0 or (claim.meaning in lexicon.FRACTIONS and claim.value > 1):
        raise Doubt(f"{amount} is out of range for {claim.meaning}. Which value is meant?", replaced)
    if claim.meaning in lexicon.COMPLEMENTS and claim.meaning != "cache_miss_rate" and claim.value < 0.5:
        raise Doubt(
            f"{amount} is very low for {claim.meaning}. Can you state it as a bound on {lexicon.COMPLEMENTS[claim.meaning]}?"
        )
