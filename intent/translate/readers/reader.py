"""The local reading: the lexicon's phrases and the tuned model's opinion, joined into one draft."""

from collections.abc import Collection

from intent.translate.draft import Claim, Draft, Opinion, Rank
from intent.translate.readers import roles
from intent.translate.readers.classes import find_classes
from intent.translate.readers.directions import direction
from intent.translate.readers.meanings import SURE, Meaning, Meanings
from intent.translate.readers.priorities import find_priorities
from intent.translate.readers.statistics import link_stats
from intent.translate.readers.subjects import Mention, find_mentions, owners
from intent.translate.readers.zero_targets import zero_claims
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import DIMENSION

_ALSO = (
    r"(?:(?:,|and|but|plus) )*(?:(?:the )?(?:same|ditto|likewise)(?: goes| applies| thing)?(?: for| to)? \S+"
    r"(?: and \S+)?|so (?:should|must|does|is) \S+|\S+ (?:too|as well|likewise|the same))(?: [.!;])?"
)


def read(passage: Passage, opinion: Opinion, known: Collection[str]) -> Draft:
    meanings = Meanings(passage, opinion).of
    context = [at for at in passage.amounts if _is_context(passage, opinion, at, meanings[at])]
    stats = link_stats(passage, meanings)
    claims: list[Claim] = []
    for at in passage.amounts:
        if at in context or meanings[at][0].name == "percentile":
            continue
        for index, meaning in enumerate(meanings[at]):
            name = settled(passage, at, meaning.name)
            op = direction(passage, opinion, at, name, claims)
            named: list[str | None] = [*stats[at][index]] if at in stats else []
            claims += [Claim(at, name, op, value_of(passage, at, name), stat) for stat in named or [None]]
    guessed = [claim for claim in claims if meanings[claim.at][0].guessed]
    claims += zero_claims(passage, claims)
    ranks = find_priorities(passage, opinion, claims)

    items = sorted({claim.at for claim in claims} | {rank.at for rank in ranks})
    mentions = find_mentions(passage, find_classes(passage, opinion, known), items)
    for claim in claims:
        claim.subjects = owners(passage, mentions, items, claim.at)
    for rank in ranks:
        rank.subjects = owners(passage, mentions, items, rank.at)
    _serve_the_rest(passage, mentions, [*claims, *ranks])
    return Draft(
        sorted(claims, key=lambda claim: claim.at),
        ranks,
        context,
        [f"{passage.quote(claim.at)} is taken as {claim.meaning}, which the text does not name." for claim in guessed],
    )


def _serve_the_rest(passage: Passage, mentions: list[Mention], items: list[Claim | Rank]) -> None:
    """ "Same for voice" gives voice what came before it. A port or subnet that gets nothing is asked about."""
    for mention in mentions:
        if not items or any(subject in item.subjects for item in items for subject in mention.subjects):
            continue
        clause = range(passage.clause(mention.start).start, passage.clause(mention.end - 1).stop)
        earlier = sorted((item for item in items if item.at < mention.start), key=lambda item: item.at)
        if earlier and passage.is_only(_ALSO, clause.start, clause.stop):
            for item in [item for item in earlier if item.subjects == earlier[-1].subjects]:
                item.subjects += tuple(mention.subjects)
        elif mention.subjects[0].match or (
            mention.start == passage.sentence(mention.start).start and passage.follows(":", mention.end - 1)
        ):
            raise NeedsClarification(
                f"What should {passage.quote(mention.start, mention.end)} get?",
                passage.answer_template(mention.start, mention.end, "{} {answer}"),
            )


def _is_context(passage: Passage, opinion: Opinion, at: int, meanings: list[Meaning]) -> bool:
    if meanings[0].name == "percentile":
        return False
    if any(cue.start <= at < cue.end for cue in (*passage.metrics, *passage.priorities)):
        return not any(cue.start < at < cue.end - 1 for cue in passage.metrics)
    ruled = roles.is_context(passage, at)
    if at not in opinion.roles:
        return bool(ruled)
    likelihood = opinion.roles[at]["context"]
    dated = passage.says(lexicon.OBSERVED, passage.clause(at))
    if ruled is None:
        unsure = (1 - SURE if dated else 0.5) < likelihood < (0.7 if dated else SURE)
    else:  # a number is dropped only if the model does not object
        unsure = (
            ruled
            and likelihood < (0.05 if roles.is_surely_context(passage, at) else 0.6)
            and passage.tokens[at].unit not in ("number", "foreign")
        )
        unsure &= not dated and not passage.says(lexicon.RETRACTS, range(at, passage.sentence(at).stop))
    if unsure:
        raise NeedsClarification(
            f"Is {passage.quote(at)} a target? Answer with its bound (at most, at least), or with: currently.",
            passage.answer_template(at, at + 1, "{answer} {}"),
        )
    return likelihood >= 0.7 if ruled is None else ruled


def settled(passage: Passage, at: int, meaning: str) -> str:
    """The meaning, once it is known to be one metric, and the amount is known to have its unit."""
    token, amount = passage.tokens[at], passage.quote(at)
    if meaning == "unsupported":
        raise NeedsClarification(
            f"{amount} is about something that Setpoint does not control. Can you state it as a latency, throughput, "
            "request rate, error rate, cache hit rate, quality loss, memory, cost per million tokens, bandwidth, "
            "share of a link or packet loss?"
        )
    dimension = DIMENSION.get(lexicon.COMPLEMENTS.get(meaning, meaning), "time" if meaning else None)
    implied = dimension == "rate" or (
        dimension == "fraction" and (token.value < 1 or (meaning == "success_rate" and token.value > 90))
    )
    unclear = token.unit == "unclear" and not (
        meaning == "memory" and token.text.lower().endswith(("g", "gig", "gigs"))
    )
    if (token.unit == "number" and not implied) or unclear:
        examples = {
            "time": "ms or s",
            "size": "MB or GiB",
            "bandwidth": "Mbit/s or MB/s",
            "fraction": "%",
            "price": "dollars per million tokens",
        }
        number = token.text.strip("$ ").rstrip("GgTtMmBbSsIiEe/ ") if unclear else token.text
        raise NeedsClarification(
            f"What is the unit of {amount}: {examples.get(dimension or '', 'ms, Mbit/s, GB, requests/s or another')}?",
            passage.answer_template(at, at + 1, f"{number} {{answer}}"),
        )
    if meaning in ("", "latency", "percentile"):
        choices = [name for name in lexicon.MEANINGS_OF[token.unit] if name in DIMENSION]
        hint = " If it is a bandwidth, say per second." if token.unit == "size" else ""
        raise NeedsClarification(
            f"Which metric is {amount} about: {', '.join(choices)}?{hint}",
            passage.answer_template(at, at + 1, "{} {answer}"),
        )
    # Nobody asks for 99% errors: "99.9% of requests must not fail" and "quality at least 99%" speak of the rest.
    complements = {metric: name for name, metric in lexicon.COMPLEMENTS.items() if metric != "cache_hit_rate"}
    return complements[meaning] if meaning in complements and 0.9 <= token.value <= 1 else meaning


def value_of(passage: Passage, at: int, meaning: str) -> float:
    token = passage.tokens[at]
    if token.unit == "unclear":
        return token.value * 1e9
    return (
        token.value / 100 if token.unit == "number" and meaning == "success_rate" and token.value > 1 else token.value
    )


def percentiles(passage: Passage) -> list[int]:
    """The amounts that are statistics: "for 95% of requests"."""
    return [at for at, meanings in Meanings(passage, Opinion()).of.items() if meanings[0].name == "percentile"]
