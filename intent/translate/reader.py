"""The local reading: the lexicon's phrases and the tuned model's opinion, joined into one draft."""

from collections.abc import Collection

from intent.translate import lexicon, roles
from intent.translate.classes import find_classes
from intent.translate.draft import Claim, Draft, Opinion, Rank, likeliest
from intent.translate.meanings import SURE, Meaning, Meanings
from intent.translate.passage import Passage
from intent.translate.statistics import link_stats
from intent.translate.subjects import Mention, find_mentions, owners
from intent.translate.tokens import Doubt
from intent.vocabulary import DIMENSION, ONLY_OP, RANK, Op

_CERTAIN = 0.99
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
            op = _op(passage, opinion, at, name, claims)
            named: list[str | None] = [*stats[at][index]] if at in stats else []
            claims += [Claim(at, name, op, value_of(passage, at, name), stat) for stat in named or [None]]
    guessed = [claim for claim in claims if meanings[claim.at][0].guessed]
    claims += zero_claims(passage)
    ranks = _ranks(passage, opinion, claims)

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
            raise Doubt(
                f"What should {passage.quote(mention.start, mention.end)} get?",
                passage.mended(mention.start, mention.end, "{} {answer}"),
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
    if ruled is not None:
        return ruled
    dated = passage.says(lexicon.OBSERVED, passage.clause(at))
    if (1 - SURE if dated else 0.5) < likelihood < (0.7 if dated else SURE):
        raise Doubt(
            f"Is {passage.quote(at)} a target? Answer with its bound (at most, at least), or with: currently.",
            passage.mended(at, at + 1, "{answer} {}"),
        )
    return likelihood >= 0.7


def settled(passage: Passage, at: int, meaning: str) -> str:
    """The meaning, once it is known to be one metric, and the amount is known to have its unit."""
    token, amount = passage.tokens[at], passage.quote(at)
    if meaning == "unsupported":
        raise Doubt(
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
        raise Doubt(
            f"What is the unit of {amount}: {examples.get(dimension or '', 'ms, Mbit/s, GB, requests/s or another')}?",
            passage.mended(at, at + 1, f"{number} {{answer}}"),
        )
    if meaning in ("", "latency", "percentile"):
        choices = [name for name in lexicon.MEANINGS_OF[token.unit] if name in DIMENSION]
        hint = " If it is a bandwidth, say per second." if token.unit == "size" else ""
        raise Doubt(
            f"Which metric is {amount} about: {', '.join(choices)}?{hint}", passage.mended(at, at + 1, "{} {answer}")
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


def natural_op(meaning: str) -> Op | None:
    """The only direction that makes sense, where there is one."""
    return (
        roles.opposite(ONLY_OP[lexicon.COMPLEMENTS[meaning]])
        if meaning in lexicon.COMPLEMENTS
        else ONLY_OP.get(meaning)
    )


def _op(passage: Passage, opinion: Opinion, at: int, meaning: str, earlier: list[Claim]) -> Op:
    if natural := natural_op(meaning):
        return natural
    stated = roles.stated_op(passage, at)
    guess, confidence = likeliest({role: p for role, p in opinion.roles.get(at, {}).items() if role != "context"})
    if stated and not (
        guess == roles.opposite(stated)
        and confidence > _CERTAIN
        and not passage.says("[<>]=?|at most|at least|between|# (?:to|-) #", range(at - 3, at + 3))
    ):
        return stated
    if not stated:
        alike = [
            claim
            for claim in earlier
            if claim.at in passage.sentence(at)
            and (claim.meaning == meaning or {claim.meaning, meaning} == {"bandwidth", "link_share"})
        ]
        needs = passage.says(lexicon.NEEDS, passage.before(at))
        if alike and not needs and not passage.says("gets?|give", passage.before(at)):
            return alike[-1].op
        if governing := _governing_op(passage, at):
            return governing
        if needs or passage.says(lexicon.MAY, passage.before(at)):
            return ">=" if needs else "<="
        if guess in ("<=", ">=") and confidence > _CERTAIN and (meaning, guess) != ("throughput", "<="):
            return "<=" if guess == "<=" else ">="
        if meaning == "throughput" and guess != "<=":
            return ">="
    raise Doubt(
        f"Is {passage.quote(at)} a floor or a cap? Answer: at least, or at most.",
        passage.mended(at, at + 1, "{answer} {}"),
    )


def _governing_op(passage: Passage, at: int) -> Op | None:
    """A verb before a list ("cap backup and rsync at 1 Gbps"), or a remark after one ("both upper limits")."""
    start = max(
        [
            passage.sentence(at).start,
            *(other + 1 for other in passage.amounts if other < at and not roles.is_context(passage, other)),
        ]
    )
    found = [cue for cue in passage.cues({"<=": lexicon.AT_MOST, ">=": lexicon.AT_LEAST}) if start <= cue.start < at]
    for cue in passage.cues(
        {
            "<=": r"upper (?:bounds|limits)|caps|maximums|not (?:1|one|any|a \w+) more|no more(?! than)",
            ">=": "lower (?:bounds|limits)|floors|minimums|(?<=, )guaranteed(?= [.,;]|$)",
        }
    ):
        found += [cue] if not found and cue.start > at and cue.start in passage.sentence(at) else []
    return None if not found else "<=" if found[-1].name == "<=" else ">="


def zero_claims(passage: Passage) -> list[Claim]:
    return [Claim(cue.start, _zero_of(passage.line(cue.start, cue.end), passage), "<=", 0.0) for cue in passage.zeros]


def percentiles(passage: Passage) -> list[int]:
    """The amounts that are statistics: "for 95% of requests"."""
    return [at for at, meanings in Meanings(passage, Opinion()).of.items() if meanings[0].name == "percentile"]


def _zero_of(phrase: str, passage: Passage) -> str:
    on_link = phrase == "lossless" and passage.says("@match|link|rdma|roce|packets?", range(len(passage.tokens)))
    if on_link or any(word in phrase for word in ("packet", "pkt", "traffic")):
        return "packet_loss"
    return "error_rate" if "errors" in phrase or "fail" in phrase else "quality_loss"


def _ranks(passage: Passage, opinion: Opinion, claims: list[Claim]) -> list[Rank]:
    ranks: list[Rank] = []
    for cue in passage.priorities:
        if passage.precedes(r"from|was|were|currently|instead of|rather than|[,(] not", cue.start):
            continue
        if passage.precedes(r"(?:not|never|no longer|non)(?: be| a| an| as| get| need| have)*", cue.start):
            if claims or len(passage.priorities) > 1:
                continue
            raise Doubt(
                "Which priority should it have: critical, high, normal, low or best-effort?",
                passage.mended(cue.start, cue.end, "{}, make it {answer} priority"),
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
        ranks += [
            Rank(at, priority) for priority in RANK if tag == priority and confidence > _CERTAIN and not spoken_for
        ]
        if tag in RANK and not spoken_for and not claims and 0.7 < confidence <= _CERTAIN:
            unsure.append(at)
    for at in unsure:
        clause = passage.clause(at)
        if not any(rank.at in clause for rank in ranks):
            question = f"Which priority does {passage.quote(clause.start, clause.stop)} mean: {', '.join(RANK)}?"
            raise Doubt(question, passage.mended(at, at + 1, "{} {answer} priority"))
    return ranks
