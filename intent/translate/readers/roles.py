"""Whether an amount is a target at all, and if so which way it bounds."""

import re

from intent.translate.scan import lexicon
from intent.translate.scan.passage import Passage
from intent.vocabulary import Op

_ROUGHLY = r"(?: (?:about|around|roughly|approx|approximately|nearly|almost|like|only|just|some|~|@stat))*"
_ARTICLE = r"(?:a|an|the|our|its|that|this|their)"
_HARDWARE = (
    r"(?:\w+ )?(?:link|nic|pipe|uplink|line|interface|card|box|node|gpu|machine|host|server|fabric|network|cluster)s?"
)
_BOUNDS = f"{lexicon.BELOW}|{lexicon.ABOVE}|{lexicon.AT_MOST}|{lexicon.AT_LEAST}"
_SUFFERS = r"useless|pointless|starves|breaks|suffers|falls (?:behind|over)"  # "it is useless below 5 Gbps"
_RATES = ("bandwidth", "tokens", "requests", "rate")
_OPPOSITE: dict[Op, Op] = {"<=": ">=", ">=": "<="}


def opposite(op: Op) -> Op:
    return _OPPOSITE[op]


def is_context(passage: Passage, at: int) -> bool | None:
    """True for a measurement, an old value or a count of something; False for a plain target; None if no rule knows."""
    token, before, after = passage.tokens[at], passage.before(at), passage.after(at)
    bounded = passage.precedes(rf"(?:{_BOUNDS})(?: (?:of|at|to|is|=|:))?{_ROUGHLY}", at)
    if is_surely_context(passage, at):
        return True
    if token.unit in ("number", "foreign") and not bounded and counts_something(passage, at):
        return True
    if token.unit == "number" and passage.precedes("all|these|those|the other", at):
        return True
    if token.unit == "time" and passage.precedes(r"(?:last|past|previous)", at) and token.value >= 60:
        return True
    if (
        token.unit == "number"
        and passage.follows(r"(?:\w+ )?tokens", at)
        and any(passage.tokens[other].unit == "price" for other in passage.amounts)
    ):
        return True
    if passage.precedes(r"(?:is|are) (?:now |already )?(?:down|back|now) (?:to|at)", at):
        return True
    observed = [cue for cue in passage.find(lexicon.OBSERVED) if cue.start in before or cue.start in after]
    wanted = [cue for cue in passage.find(lexicon.WANTS) if cue.start in before or cue.start in after]
    if any(
        cue.start < at and passage.line(cue.start, cue.end).endswith(("ed", "lost")) for cue in observed
    ) and passage.says("yesterday|last \\w+|ago|earlier", after):
        return True
    if observed:
        last_wish = max((cue.start for cue in wanted if cue.start < at), default=-1)
        dated = passage.says(r"was|were|used to|had|old|previous|current", range(max(before.start, last_wish - 3), at))
        if not wanted and not passage.says(rf"<=?|>=?|{lexicon.CHANGES}|{lexicon.AT_MOST}|{lexicon.AT_LEAST}", before):
            return True
        if dated and not passage.says("should|must|to be|needs?", before):
            return True
        return False if last_wish >= 0 and not passage.says("today|right now|currently", after) else None
    if bounded or wanted or _bound_after(passage, at) or passage.follows("or (?:better|faster|quicker|cheaper)", at):
        return False
    if passage.precedes(
        rf"(?:is|are|has|have|takes?|lasts?|uses|costs|gets|does|hits?|runs|eats)(?: at)?{_ROUGHLY}", at
    ):
        named_as_target = passage.says(r"fine|ok|okay|acceptable|enough", after) or passage.says(
            lexicon.WANTS, passage.clause(at)
        )
        return None if named_as_target or passage.precedes(r"for \S+ it is", at) else True
    return None


def is_surely_context(passage: Passage, at: int) -> bool:
    return _is_superseded(passage, at) or _describes_hardware(passage, at)


def _is_superseded(passage: Passage, at: int) -> bool:
    if passage.precedes(
        r"(?:instead of|rather than|(?:[,(]|--|and) not|vs|versus|(?:up|down) from|compared (?:to|with))"
        rf"(?: the)?(?: old| current| usual)?{_ROUGHLY}",
        at,
    ):
        return True
    if passage.follows(r"(?:->|→|=>) #", at) or passage.follows(
        rf"(?:[,.!]|--| )* ?(?:no , )?(?:(?:{lexicon.RETRACTS})(?: ,)? )+(?:under |to )?#", at
    ):
        return True
    if not passage.precedes(rf"from(?: the)?(?: current| old| today)?{_ROUGHLY}", at):
        return False
    if passage.precedes(r"(?:any|some)(?:where|thing) from|(?:rang\w+|vary) from", at):
        return False
    return passage.says(lexicon.CHANGES, passage.sentence(at)) or passage.tokens[at].unit == "time"


def _describes_hardware(passage: Passage, at: int) -> bool:
    if passage.tokens[at].unit not in ("size", "bandwidth", "unclear"):
        return False
    return (
        passage.precedes(rf"of {_ARTICLE}(?: total| available| full)?|out of", at)
        or (passage.precedes(rf"{_ARTICLE}|on", at) and passage.follows(_HARDWARE, at))
        or passage.precedes(
            rf"{_HARDWARE}(?: capacity| speed)? (?:is|has|have|are|does|runs at|carries)(?: only| just)?", at
        )
    )


def counts_something(passage: Passage, at: int) -> bool:
    """ "32k prompts" and "8 GPUs", but not "0 errors" or "0.6 please"."""
    if at + 1 == len(passage.tokens) or any(
        cue.start == at + 1 and cue.name != "unsupported" for cue in passage.metrics
    ):
        return False
    follower = passage.tokens[at + 1]
    grammar = (
        rf"for|on|at|in|to|of|from|and|or|but|please|pls|is|if|when|during|per|with|so|thanks|{lexicon.AT_MOST_AFTER}"
        rf"|{lexicon.AT_LEAST_AFTER}"
    )
    limited = passage.says(f"{lexicon.AT_MOST}|{lexicon.AT_LEAST}", passage.before(at)) and passage.precedes(
        "to|at", at
    )
    return follower.kind == "word" and follower.text[0].isalpha() and not passage.follows(grammar, at) and not limited


def stated_op(passage: Passage, at: int) -> Op | None:
    """The direction that the words around an amount give it, negation included."""
    if ends := _range_op(passage, at):
        return ends
    before = passage.before(at)
    phrases = {"<": lexicon.BELOW, ">": lexicon.ABOVE, "<=": lexicon.AT_MOST, ">=": lexicon.AT_LEAST}
    cues = [cue for cue in passage.cues(phrases) if cue.start in before]
    # In "5 Gbps min 10 Gbps max" a word belongs to the amount before it, if that had none of its own.
    if (
        cues
        and before.start - 1 in passage.amounts
        and cues[0].start == before.start
        and _bound_after(passage, before.start - 1)
    ):
        own = [cue for cue in passage.cues(phrases) if cue.start in passage.before(before.start - 1)]
        cues = cues if own else cues[1:]
    if not cues or (cues[-1].end < at - 1 and passage.after(at).stop not in passage.amounts):
        if trailing := _bound_after(passage, at):
            return trailing
        if not cues:
            return None
    cue = cues[-1]
    op: Op = "<=" if cue.name.startswith("<") else ">="
    if cue.name in ("<=", ">="):
        return op
    if passage.says("faster|quicker|slower", range(cue.start, cue.end)) and passage.tokens[at].unit != "time":
        op = opposite(op)  # a faster rate is a higher one
    return opposite(op) if _is_negated(passage, at, cue.start) else op


def _is_negated(passage: Passage, at: int, comparison: int) -> bool:
    start = passage.before(at).start
    if passage.says("neither", range(passage.sentence(at).start, start)) and passage.says("nor", range(start, at)):
        return True
    negated = passage.says(rf"{lexicon.NEGATION}|keep (?:\S+ ){{1,3}}from|{_SUFFERS}", range(start, comparison))
    earlier = [other for other in passage.amounts if passage.sentence(at).start <= other < start]
    if earlier and passage.says("(?<!at )or", range(start, comparison)):
        negated |= passage.says(lexicon.NEGATION, passage.before(earlier[-1]))  # "never below this, or above that"
    idiom = passage.says(r"no matter|not only|no (?:\w+ )?(?:loss|errors)", range(start, comparison))
    return (negated and not idiom) != passage.says(lexicon.VIOLATION, passage.after(at))


def _bound_after(passage: Passage, at: int) -> Op | None:
    filler = (
        r"(?:(?:of|the|link|memory|bandwidth|throughput|capacity|@stat|\(|,(?= at| tops| min\w* [.,;]| max\w* [.,;])"
        r"|is|as|a|its|hard) )*"
    )
    if "+" in passage.tokens[at].text:
        return ">="
    for op, phrases in zip(_OPPOSITE, (lexicon.AT_MOST_AFTER, lexicon.AT_LEAST_AFTER), strict=True):
        if passage.follows(rf"{filler}(?!and \w+ #)(?:{phrases})(?! than)", at):  # "and under 2%" is the next one's
            return op
    if passage.follows(rf"{filler}or (?:better|faster)", at) and passage.tokens[at].unit in _RATES:
        return ">="
    tail = passage.after(at)
    if closing := re.search(
        r"at (most|least)(?: [.;!])?$", passage.line(tail.start, tail.stop) if tail.stop not in passage.amounts else ""
    ):
        return "<=" if closing[1] == "most" else ">="
    return None


def _range_op(passage: Passage, at: int) -> Op | None:
    if passage.precedes("between", at) and passage.follows(r"(?:and|-|to) #", at):
        return ">="
    if passage.precedes(r"between # (?:and|-|to)", at):
        return "<="
    if passage.follows(r"(?:-|~|to|up to|through) #", at) and not is_context(passage, at):
        return ">="
    if passage.precedes(r"# (?:-|~|to|through)", at) and not is_context(passage, at - 2):
        return "<="
    if passage.follows(r"and # in between", at):
        return ">="
    return "<=" if passage.precedes("# and", at) and passage.follows("in between", at) else None
