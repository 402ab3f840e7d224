"""The priorities that a text asks for: by a phrase, or in words that only the model knows."""

from intent.translate.draft import Claim, Opinion, Rank, likeliest
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import RANK

_CERTAIN = 0.98


def find_priorities(passage: Passage, opinion: Opinion, claims: list[Claim]) -> list[Rank]:
    ranks: list[Rank] = []
    for cue in passage.priorities:
        if passage.precedes(r"from|was|were|currently|instead of|rather than|[,(] not", cue.start):
            continue
        if passage.precedes(r"(?:not|never|no longer|non)(?: be| a| an| as| get| need| have)*", cue.start):
            if claims or len(passage.priorities) > 1:
                continue
            raise NeedsClarification(
                "Which priority should it have: critical, high, normal, low or best-effort?",
                passage.answer_template(cue.start, cue.end, "{}, make it {answer} priority"),
            )
        about_a_metric = (
            cue.end - cue.start == 1
            and cue.name == "critical"
            and any(metric.end in (cue.start - 1, cue.start) for metric in passage.metrics)
        )
        if not about_a_metric:
            ranks += [Rank(cue.start, priority) for priority in RANK if priority == cue.name]
    unsure = []
    for at in opinion.tags:
        tag, confidence = likeliest(opinion.tags[at])
        items: list[Claim | Rank] = [*ranks, *claims]
        spoken_for = any(item.at in passage.clause(at) for item in items) or any(
            cue.start in passage.sentence(at) for cue in passage.priorities
        )
        spoken_for |= passage.tokens[at].text in ("high", "low") and any(  # "keep its latency nice and low"
            at - 6 <= metric.end <= at and not passage.says("#", range(metric.end, at)) for metric in passage.metrics
        )
        ranks += [
            Rank(at, priority) for priority in RANK if tag == priority and confidence > _CERTAIN and not spoken_for
        ]
        if tag in RANK and not spoken_for and not claims and 0.7 < confidence <= _CERTAIN:
            unsure.append(at)
    for at in unsure:
        clause = passage.clause(at)
        if not any(rank.at in clause for rank in ranks):
            question = f"Which priority does {passage.quote(clause.start, clause.stop)} mean: {', '.join(RANK)}?"
            raise NeedsClarification(question, passage.answer_template(at, at + 1, "{} {answer} priority"))
    return ranks
