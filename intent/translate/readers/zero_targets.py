"""Targets of zero, which have no number: "no packet loss", and "2% for drafts but none for legal"."""

from intent.translate.draft import Claim
from intent.translate.scan.passage import Passage

_MAY_BE_ZERO = ("quality_loss", "packet_loss", "error_rate")
_NONE = (
    r"(?:none|nothing|not(?= at all| in the slightest| a bit| # bit))"
    r"(?: at all| whatsoever| in the slightest| \S+ bit)?"
    r"(?= (?:for|on|in) \S+(?: traffic| requests)?(?: [.,;!]|$)| [.,;!]|$)"
    r"|(?:not|never) (?:\S+ ){1,3}any(?:thing)?(?: at all)?(?= [.,;!]|$)"
)


def zero_claims(passage: Passage, claims: list[Claim]) -> list[Claim]:
    """`claims` are those with a number. A bare "none" is about the metric of the one before it."""
    zeros = [Claim(cue.start, _metric(passage.line(cue.start, cue.end), passage), "<=", 0.0) for cue in passage.zeros]
    for cue in passage.find(_NONE):
        earlier = [claim for claim in claims if claim.at < cue.start]
        clause = passage.clause(cue.start)
        alone = not any(each.at in clause for each in (*claims, *zeros))
        named = any(metric.start in clause for metric in passage.metrics)
        if earlier and earlier[-1].meaning in _MAY_BE_ZERO and alone and not named:
            zeros.append(Claim(cue.start, earlier[-1].meaning, "<=", 0.0))
    return zeros


def _metric(phrase: str, passage: Passage) -> str:
    on_link = phrase == "lossless" and passage.says("@match|link|rdma|roce|packets?", range(len(passage.tokens)))
    if on_link or any(word in phrase for word in ("packet", "pkt", "traffic")):
        return "packet_loss"
    return "error_rate" if any(word in phrase for word in ("error", "fail")) else "quality_loss"
