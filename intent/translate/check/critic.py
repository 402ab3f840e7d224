"""Checks a draft against its text, whoever wrote the draft. Each objection is a question for the operator."""

from intent.translate.check import coverage
from intent.translate.check.refusals import AN_EXAMPLE, refuse_unclear_scope
from intent.translate.draft import Claim, Draft, Opinion, likeliest
from intent.translate.readers import roles
from intent.translate.readers.meanings import Meanings
from intent.translate.readers.statistics import stated_stats
from intent.translate.scan import lexicon
from intent.translate.scan.lexicon import natural_op
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import RANK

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


def acts_on_a_remark(passage: Passage, opinion: Opinion, draft: Draft) -> str | None:
    """A large model is eager: it makes a target of a measurement, and a priority of a complaint."""
    for claim in (claim for claim in draft.claims if claim.at in passage.amounts):
        unbounded = roles.is_context(passage, claim.at) is None and roles.stated_op(passage, claim.at) is None
        if unbounded and likeliest(opinion.roles.get(claim.at))[0] == "context":
            return "takes a measurement for a target"
    if draft.ranks and not passage.priorities and not any(likeliest(tags)[0] in RANK for tags in opinion.tags.values()):
        return "gives a priority that the text does not"
    return None


def review(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    coverage.no_metric_is_dropped(passage, opinion, draft)
    coverage.no_clause_is_ignored(passage, opinion, draft)
    _something_is_asked(passage, draft)
    refuse_unclear_scope(passage, opinion, draft)
    coverage.no_class_is_dropped(passage, opinion, draft)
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
        raise NeedsClarification(question, passage.text + ". The target is {answer}")
    raise NeedsClarification(f"Which metric should be held to which value? {AN_EXAMPLE}", passage.text + ". {answer}")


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
    raise NeedsClarification(
        f"The words around {passage.quote(claim.at)} ask for worse service. Is it meant as {bound}? If so, "
        f"answer: {bound}.",
        passage.answer_template(claim.at, claim.at + 1, "{answer} {}"),
    )


def _value_is_absolute_and_plausible(passage: Passage, claim: Claim) -> None:
    at, amount = claim.at, passage.quote(claim.at)
    replaced = passage.answer_template(at, at + 1, "{answer}")
    relative = passage.precedes("by|by at least|by about|another|an extra", at) or passage.follows(
        r"(?:faster|slower|lower|higher|better|cheaper|less|more|fewer|stricter|looser)(?! than #)", at
    )
    if relative and claim.meaning != "quality_loss":
        raise NeedsClarification(
            f"{amount} is a change, and I don't know from what. Can you state the new target itself?"
        )
    if claim.meaning in ("link_share", "bandwidth", "memory") and passage.says(
        r"(?:must|should) leave|leaves|headroom|unused", passage.clause(at)
    ):
        raise NeedsClarification(f"{amount} is what should stay free. Can you state how much may be used?")
    for cue in passage.metrics:
        beside = cue.start in passage.clause(at) and passage.is_only(_ONLY_A_BOUND, cue.end, at) and cue.end <= at
        fits = cue.name in lexicon.MEANINGS_OF[passage.tokens[at].unit]
        if beside and not fits and cue.name in _ONE_UNIT and passage.line(cue.start, cue.end) != "kv cache":
            raise NeedsClarification(f"{amount} is not a value of {cue.name}. Which value is meant?", replaced)
    if claim.value < 0 or (claim.meaning in lexicon.FRACTIONS and claim.value > 1):
        raise NeedsClarification(f"{amount} is out of range for {claim.meaning}. Which value is meant?", replaced)
    if claim.meaning in lexicon.COMPLEMENTS and claim.meaning != "cache_miss_rate" and claim.value < 0.5:
        raise NeedsClarification(
            f"{amount} is very low for {claim.meaning}. Can you state it as a bound on "
            f"{lexicon.COMPLEMENTS[claim.meaning]}?"
        )
