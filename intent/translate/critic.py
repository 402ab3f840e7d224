"""Checks a draft against its text, whoever wrote the draft. Each objection is a question for the operator."""

import re

from intent.translate import lexicon, roles
from intent.translate.draft import Claim, Draft, Opinion
from intent.translate.meanings import Meanings
from intent.translate.passage import Passage
from intent.translate.reader import natural_op
from intent.translate.refusals import AN_EXAMPLE, CONFIDENT, refuse_unclear_scope
from intent.translate.statistics import stated_stats
from intent.translate.tokens import Doubt

_ONLY_A_BOUND = (
    rf"(?:(?:@stat|for \S+|must|should|be|stay|is|of|to|at|no|not|:|{lexicon.BELOW}|{lexicon.ABOVE}|most|least) ?)*"
)
_ONE_UNIT = {
    "ttft",
    "itl",
    "e2e",
    "link_delay",
    "latency",
    "error_rate",
    "success_rate",
    "cache_hit_rate",
    "packet_loss",
    "memory",
}
_BOUND = f"{lexicon.BELOW}|{lexicon.ABOVE}|{lexicon.AT_MOST}|{lexicon.AT_LEAST}|to|at"
_LOSSES = {"quality_loss", "packet_loss"}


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
    _no_metric_is_dropped(passage, opinion, draft)
    _no_clause_is_ignored(passage, opinion, draft)
    _something_is_asked(passage, draft)
    refuse_unclear_scope(passage, opinion, draft)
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
    raise Doubt(f"Which metric should be held to which value? {AN_EXAMPLE}", passage.text + ". {answer}")


def _no_metric_is_dropped(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    items = [item.at for item in draft.items]
    claimed = {lexicon.COMPLEMENTS.get(claim.meaning, claim.meaning) for claim in draft.claims}
    for cue in Meanings(passage, opinion).unused:
        clause = passage.clause(cue.start)
        covered = (
            cue.name in claimed
            or (cue.name == "latency" and claimed & {*lexicon.TIMES})
            or (cue.name == "bandwidth" and "link_share" in claimed)
        )
        if (
            not covered
            and cue.name in _LOSSES
            and passage.precedes(r"(?:without|no|zero)(?: \w+){0,3}", cue.start)
            and not passage.precedes("(?:#|than|matter)(?: \\S+)?", cue.start)
        ):
            raise Doubt(
                f"How much {cue.name} is allowed, in percent?",
                passage.mended(cue.start, cue.end, "{}, " + cue.name + " at most {answer},"),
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


def _no_clause_is_ignored(passage: Passage, opinion: Opinion, draft: Draft) -> None:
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
            if wished or (limited and not any(item > at and item in passage.sentence(at) for item in items)):
                raise Doubt(
                    f"What number goes with {passage.quote(clause.start, clause.stop)}?",
                    passage.mended(clause.start, clause.stop, "{} {answer}"),
                )
        unread = re.fullmatch(r"p\d+", token.text) or (token.text[0].isdigit() and passage.precedes(_BOUND, at))
        if token.kind == "word" and unread and (token.text[0] != "p" or timed):
            raise Doubt(f"I could not read {passage.quote(at)}. What is it?", passage.mended(at, at + 1, "{answer}"))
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
                f"Setpoint cannot {passage.quote(at, clause.stop)}: an intent states targets. Can you say it "
                "without that?"
            )
        if token.kind == "amount" and token.unit == "number" and passage.precedes(r"@match (?:,|and|or)", at):
            raise Doubt("An intent matches one port or one range. Can you state each port with its own target?")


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
        f"The words around {passage.quote(claim.at)} ask for worse service. Is it meant as {bound}? If so, "
        f"answer: {bound}.",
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
    for cue in passage.metrics:
        beside = cue.start in passage.clause(at) and passage.is_only(_ONLY_A_BOUND, cue.end, at) and cue.end <= at
        fits = cue.name in lexicon.MEANINGS_OF[passage.tokens[at].unit]
        if beside and not fits and cue.name in _ONE_UNIT and passage.line(cue.start, cue.end) != "kv cache":
            raise Doubt(f"{amount} is not a value of {cue.name}. Which value is meant?", replaced)
    if claim.value < 0 or (claim.meaning in lexicon.FRACTIONS and claim.value > 1):
        raise Doubt(f"{amount} is out of range for {claim.meaning}. Which value is meant?", replaced)
    if claim.meaning in lexicon.COMPLEMENTS and claim.meaning != "cache_miss_rate" and claim.value < 0.5:
        raise Doubt(
            f"{amount} is very low for {claim.meaning}. Can you state it as a bound on "
            f"{lexicon.COMPLEMENTS[claim.meaning]}?"
        )
