"""Which metric each amount is about: from a phrase beside it, from the model, or from the amount before it."""

from typing import NamedTuple

from intent.translate.draft import Opinion, likeliest
from intent.translate.readers import roles
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Cue, Passage
from intent.translate.scan.spelling import is_ordinary

SURE = 0.9
_SURE_ALONE = 0.96
_ONLY_MEANING = {"bandwidth": "bandwidth", "price": "cost", "tokens": "throughput", "requests": "request_rate"}
_LINK_TRAFFIC = (
    r"@match|link|bandwidth|backups?|replication|checkpoints?|rsync|uploads?|downloads?|rdma|transfers?|traffic"
)
_COUNTED = r"(?:\w+ )?(?:words|tokens|characters|requests|calls|users|sessions|connections|lines|pages)"
_JOINS = r"(?:@stat |\( |\) )*(?:and|nor|or|,|/|\+|as well as|plus)(?: (?:and|the|its|both|@stat))*"


class Meaning(NamedTuple):
    """`cue` is the phrase that says so, and is None where the meaning was inferred."""

    name: str
    cue: Cue | None = None
    inherited: bool = False
    guessed: bool = False  # by the model alone


class Meanings:
    """Amounts are read from left to right, and each phrase serves one of them."""

    def __init__(self, passage: Passage, opinion: Opinion) -> None:
        self._passage, self._opinion = passage, opinion
        self._hints = passage.cues(lexicon.HINT_PHRASES)
        self.unused = [
            cue for cue in passage.metrics if not any(z.start < cue.end and cue.start < z.end for z in passage.zeros)
        ]
        self.of: dict[int, list[Meaning]] = {}
        for at in passage.amounts:
            if at not in self.of:
                self._read(at)

    def _read(self, at: int) -> None:
        passage = self._passage
        if (
            passage.tokens[at].unit == "number"
            and roles.counts_something(passage, at)
            and roles.is_context(passage, at)
        ):
            self.of[at] = [Meaning("unsupported")]  # "from 1 worker to the other" takes no phrase from a target
            self.unused = [cue for cue in self.unused if cue.name != "unsupported" or not 0 < cue.start - at < 3]
            return
        cues = self._phrases_beside(at)
        run = passage.listed_with(at)
        if len(run) == len(cues) > 1:
            self.of |= {amount: [Meaning(cue.name, cue)] for amount, cue in zip(run, cues, strict=True)}
        elif cues:
            self.of[at] = [Meaning(cue.name, cue) for cue in cues]
        else:
            self.of[at] = self._inferred(at)
        used = {meaning.cue for meanings in self.of.values() for meaning in meanings}
        self.unused = [cue for cue in self.unused if cue not in used]

    def _fitting(self, at: int, cues: list[Cue]) -> list[Cue]:
        return [cue for cue in cues if cue.name in lexicon.MEANINGS_OF[self._passage.tokens[at].unit]]

    def _phrases_beside(self, at: int) -> list[Cue]:
        passage = self._passage
        free = [cue for cue in self._fitting(at, self.unused) if cue.name != "latency"]
        if passage.precedes("all but", at):
            return []
        before = [cue for cue in free if cue.end - 1 in passage.before(at) or cue.start < at < cue.end]
        after = [cue for cue in free if cue.start in passage.after(at)]
        if foreign := [cue for cue in before + after if cue.name == "unsupported" and abs(cue.start - at) < 6]:
            return foreign[:1]
        # "99% of requests ... first token": a phrase that another amount of the clause needs is left to it.
        if after and after[0].start == at + 1 and after[0].name == "link_share":
            return after[:1]
        if before:
            return self._joined(before[-1], [cue for cue in reversed(free) if cue.start < before[-1].start])[::-1]
        if after:
            later = [cue for cue in free if cue.start > after[0].start]
            return self._joined(
                after[0],
                [cue for cue in later if not self._has_amount(cue, at) or passage.follows("respectively", cue.end - 1)],
            )
        return []

    def _has_amount(self, cue: Cue, other_than: int | None = None) -> bool:
        return any(at in self._passage.clause(cue.start) and at != other_than for at in self._passage.amounts)

    def _joined(self, first: Cue, others: list[Cue]) -> list[Cue]:
        """ "neither TTFT nor ITL": the phrases that share one amount."""
        chain = [first]
        for cue in others:
            left, right = sorted((cue, chain[-1]), key=lambda each: each.start)
            if cue.name == chain[-1].name or not self._passage.is_only(_JOINS, left.end, right.start):
                break
            chain.append(cue)
        return chain

    def _inferred(self, at: int) -> list[Meaning]:
        passage, unit = self._passage, self._passage.tokens[at].unit
        if unit in _ONLY_MEANING or unit == "foreign":
            return [Meaning(_ONLY_MEANING.get(unit, "unsupported"))]
        if unit == "number" and passage.follows(_COUNTED, at):
            return [Meaning("unsupported")]
        if unit == "fraction" and self._is_percentile(at):
            return [Meaning("percentile")]
        guess, confidence = likeliest(self._opinion.meanings.get(at))
        nearby = [*passage.before(at), *passage.after(at)]
        hints = [cue.name for cue in self._fitting(at, self._hints) if cue.start in nearby and unit != "number"]
        borrowed = self._borrowed(at)
        if passage.says("latency|latencies|delay|lag", passage.clause(at)) and unit == "time" and not borrowed:
            on_link = "link_delay" if passage.says("@match|link", passage.sentence(at)) else "latency"
            return [Meaning(hints[0] if hints else on_link)]
        likely = [guess, *hints] if borrowed and borrowed[0].cue else hints or [guess]
        if borrowed and (cue := borrowed[0].cue) and cue.start in passage.clause(at):
            return borrowed
        if borrowed and (borrowed[0].name in likely or (not hints and self._is_elliptical(at))):
            return borrowed
        if (
            unit == "size"
            and not passage.says(_LINK_TRAFFIC, passage.sentence(at))
            and (guess != "unsupported" or confidence < SURE)
        ):
            return [Meaning("memory")]
        if hints and (guess in hints or confidence < SURE):
            return [Meaning(guess if guess in hints else hints[0])]
        groundless = guess == "link_share" and not passage.find(f"{_LINK_TRAFFIC}|pipe|wire|capacity")
        mentioned = any(cue.name == guess for cue in passage.metrics)
        if (
            confidence >= (SURE if mentioned else _SURE_ALONE)
            and not hints
            and unit not in ("size", "number")
            and not groundless
        ):
            return [Meaning(guess, guessed=True)]
        return borrowed if borrowed and not hints and confidence < 0.6 else [Meaning("")]

    def _is_percentile(self, at: int) -> bool:
        passage = self._passage
        times = [other for other in passage.amounts if passage.tokens[other].unit == "time"]
        if not any(other in passage.sentence(at) for other in times):
            return False
        if passage.precedes("for", at) and passage.follows(r"of (?:\S+ ){0,2}(?:requests|calls|packets)", at):
            return True
        if any(other in passage.clause(at) for other in times):
            return not passage.says("loss|drops?|cache|hits?|link|bandwidth", range(at - 2, at + 3))
        if passage.follows(
            r"of (?:\S+ ){0,3}(?:requests|calls|queries|users|jobs|transfers|packets|time)", at
        ) and likeliest(self._opinion.meanings.get(at))[0] in ("percentile", ""):
            return True
        bare = (
            r"(?:and )?(?:[,(]|--)? ?(?:for |in |at |on )?(?:at least )?#(?: of)?(?: the| all)?(?: \w+)?"
            r"(?: (?:times?|requests|cases|calls))?(?: :)?"
        )
        clause = passage.clause(at)
        return passage.is_only(bare, clause.start, clause.stop - (passage.tokens[clause.stop - 1].text in ".;!\n"))

    def _borrowed(self, at: int) -> list[Meaning]:
        """A phrase that no amount has taken, or else the meaning of the last amount of the same kind."""
        passage, unit = self._passage, self._passage.tokens[at].unit
        free = [
            cue for cue in self._fitting(at, self.unused) if cue.name != "latency" and not passage.is_dismissed(cue)
        ]
        earlier = [cue for cue in free if cue.start < at]
        alike = [
            other
            for other, meanings in self.of.items()
            if other < at
            and meanings[0].name != "percentile"
            and (meanings[0].name != "unsupported" or passage.tokens[other].unit != "number")
            and meanings[0].name in lexicon.MEANINGS_OF[unit]
            and (unit == passage.tokens[other].unit or "number" in (unit, passage.tokens[other].unit))
        ]
        if earlier and (not alike or earlier[-1].start > alike[-1]):
            chain = self._joined(earlier[-1], earlier[-2::-1])
            return [Meaning(cue.name, cue, inherited=True) for cue in reversed(chain)]
        if alike:
            return [Meaning(meaning.name, inherited=True) for meaning in self.of[alike[-1]]]
        later = [
            cue for cue in self._fitting(at, passage.metrics) if cue.start > at and cue.start in passage.sentence(at)
        ]
        shared = [
            cue
            for cue in later
            if cue.name != "latency"
            and (
                (cue in free and not self._has_amount(cue))
                or at + 2 in passage.amounts
                or self._opinion.meanings.get(at, {}).get(cue.name, 0) > 0.8
            )
        ]
        return [Meaning(cue.name, inherited=True) for cue in shared[:1]]

    def _is_elliptical(self, at: int) -> bool:
        """Little but a class, a bound and the amount: "under 400ms for batch"."""
        words = [self._passage.tokens[other] for other in (*self._passage.before(at), *self._passage.after(at))]
        return sum(word.kind == "word" and word.text.isalpha() and not is_ordinary(word.text) for word in words) <= 2
