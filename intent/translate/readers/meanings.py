"""Which metric each amount is about: from a phrase beside it, from the model, or from the amount before it."""

from typing import NamedTuple

from intent.translate.draft import Opinion, likeliest
from intent.translate.readers import roles
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Cue, Passage, positions
from intent.vocabulary import DIMENSION

_SURE = 0.9
_UNITS = {"time": "ms or s", "size": "MB or GiB", "bandwidth": "Mbit/s or MB/s", "fraction": "%"}
_UNITS |= {"price": "dollars per million tokens, or dollars per day or month"}
_ON_A_LINK = r"@match|link|pipe|wire|bandwidth|backups?|replication|checkpoints?|rsync|rdma|transfers?|traffic"
_JOINS = r"(?:@stat |\( |\) )*(?:and|nor|or|,|/|\+|as well as|plus)(?: (?:and|the|its|both|@stat))*"


class Meaning(NamedTuple):
    name: str
    cue: Cue | None = None  # the phrase that says so
    like: int | None = None  # or else the earlier amount that lends it its meaning
    confidence: float = 1.0  # less where the model alone says so


class Meanings:
    """Amounts are read from left to right, and each phrase serves one of them."""

    def __init__(self, passage: Passage, opinion: Opinion) -> None:
        self._passage, self._opinion = passage, opinion
        self.unused = [cue for cue in passage.metrics if not positions([cue]) & positions(passage.zeros)]
        self.of: dict[int, list[Meaning]] = {}
        for at in passage.amounts:
            if at not in self.of:
                self._read(at)
        self.percentiles = [at for at in passage.amounts if self.of[at][0].name == "percentile"]

    def _read(self, at: int) -> None:
        passage = self._passage
        if passage.tokens[at].unit == "number" and roles.counts_something(passage, at):
            self.of[at] = [Meaning("unsupported")]  # "from 1 worker to the other" takes no phrase from a target
            return
        cues, run = self._phrases_beside(at), passage.listed_with(at)
        if len(run) == len(cues) > 1:
            self.of |= {amount: [Meaning(cue.name, cue)] for amount, cue in zip(run, cues, strict=True)}
        else:
            self.of[at] = [Meaning(cue.name, cue) for cue in cues] or self._inferred(at)
        used = {meaning.cue for meanings in self.of.values() for meaning in meanings}
        self.unused = [cue for cue in self.unused if cue not in used]

    def _free_phrases(self, at: int) -> list[Cue]:
        fitting = lexicon.MEANINGS_OF[self._passage.tokens[at].unit]
        return [cue for cue in self.unused if cue.name in fitting and cue.name != "latency"]

    def _phrases_beside(self, at: int) -> list[Cue]:
        passage = self._passage
        free = [] if passage.precedes("all but", at) else self._free_phrases(at)
        before = [cue for cue in free if cue.end - 1 in passage.before(at) or cue.start < at < cue.end]
        after = [cue for cue in free if cue.start in passage.after(at)]
        if foreign := [cue for cue in before + after if cue.name == "unsupported" and abs(cue.start - at) < 6]:
            return foreign[:1]
        if before and not (after and after[0].start == at + 1 and after[0].name.endswith("_share")):
            return self._joined([cue for cue in reversed(free) if cue.start <= before[-1].start])[::-1]
        later = [cue for cue in free if after and cue.start > after[0].start]
        unclaimed = [cue for cue in later if not passage.says("#", passage.clause(cue.start)) or cue in after]
        return self._joined([*after[:1], *(later if passage.find("respectively") else unclaimed)])

    def _joined(self, cues: list[Cue]) -> list[Cue]:
        """ "neither TTFT nor ITL": the first phrases, as far as they share one amount."""
        chain = cues[:1]
        for cue in cues[1:]:
            left, right = sorted((cue, chain[-1]), key=lambda each: each.start)
            if cue.name == chain[-1].name or not self._passage.is_only(_JOINS, left.end, right.start):
                break
            chain.append(cue)
        return chain

    def _inferred(self, at: int) -> list[Meaning]:
        passage, unit = self._passage, self._passage.tokens[at].unit
        guess, confidence = likeliest(self._opinion.meanings.get(at))
        if len(lexicon.MEANINGS_OF[unit]) == 1 or unit in ("bandwidth", "tokens"):
            return [Meaning(lexicon.MEANINGS_OF[unit][0])]
        if unit == "rate" and passage.says("requests?|calls?", passage.clause(at)):
            return [Meaning("request_rate")]
        if unit == "fraction" and self._is_percentile(at, guess):
            return [Meaning("percentile")]
        clause, is_on_a_link = passage.clause(at), passage.says(_ON_A_LINK, passage.sentence(at))
        ends = passage.says(r"finish\w*|complete\w*|done|answered|total|overall|round trip", clause)
        if unit == "time" and ends and guess in ("e2e", "") and not self._free_phrases(at):
            return [Meaning("e2e")]
        is_elliptical = not ends and not passage.strange_words(clause)  # "under 400ms for batch"
        if (borrowed := self._borrowed(at)) and (is_elliptical or borrowed[0].name == guess or unit == "number"):
            return borrowed
        is_vague = passage.says("latency|delay|lag", clause) and not passage.says("total|overall|queue?ing|kv", clause)
        if unit == "time" and is_vague and not borrowed:
            return [Meaning("link_delay" if passage.find("@match|link|packets?") else "latency")]
        if unit == "size" and not is_on_a_link and (guess != "unsupported" or confidence < _SURE):
            return [Meaning("memory")]
        is_groundless = guess.endswith("_share") and not is_on_a_link and not borrowed
        if guess == "latency" or (confidence >= _SURE and unit not in ("size", "number") and not is_groundless):
            return [Meaning(guess, confidence=confidence)]
        return borrowed if borrowed and confidence < 0.6 else [Meaning("")]

    def _is_percentile(self, at: int, guess: str) -> bool:
        passage = self._passage
        times = [each for each in passage.amounts if passage.tokens[each].unit == "time"]
        if any(each in passage.clause(at) for each in times):
            return not passage.says("loss|drops?|cache|hits?|link|bandwidth", range(at - 2, at + 3))
        is_a_share = passage.follows(r"of (?:\S+ ){0,3}(?:requests|calls|queries|users|jobs|packets|times?|cases)", at)
        is_a_share &= guess not in (*lexicon.COMPLEMENTS, *lexicon.COMPLEMENTS.values()) or passage.precedes("for", at)
        return (is_a_share or guess == "percentile") and any(each in passage.sentence(at) for each in times)

    def _borrowed(self, at: int) -> list[Meaning]:
        """A phrase that no amount has taken, the meaning of the last amount of the same kind, or a later phrase."""
        passage, unit = self._passage, self._passage.tokens[at].unit
        free = [cue for cue in self._free_phrases(at) if not passage.says(lexicon.DISMISSED, passage.clause(cue.start))]
        earlier = [cue for cue in free if cue.start < at]
        alike = [other for other in self.of if other < at and unit in (passage.tokens[other].unit, "number")]
        alike = [other for other in alike if self.of[other][0].name != "percentile"]
        if earlier and (not alike or earlier[-1].start > alike[-1]):
            return [Meaning(cue.name, cue) for cue in reversed(self._joined(earlier[::-1]))]
        if alike:
            return [Meaning(meaning.name, like=alike[-1]) for meaning in self.of[alike[-1]]]
        return [Meaning(cue.name) for cue in free if at < cue.start < passage.sentence(at).stop][:1]


def settled(passage: Passage, at: int, meaning: str) -> tuple[str, float]:
    """The meaning and the value, once the meaning is known to be one metric, and the amount to have its unit."""
    token = passage.tokens[at]
    if meaning == "unsupported":
        raise passage.question(f"Setpoint does not control what {{}} is about. It has: {', '.join(DIMENSION)}.", at)
    dimension = DIMENSION.get(lexicon.COMPLEMENTS.get(meaning, meaning), "time" if meaning == "latency" else "")
    if token.unit == "unclear" and meaning == "memory" and token.text.lower().endswith(("g", "gig", "gigs")):
        return meaning, token.value * 1e9
    if token.unit == "number" and meaning == "success_rate" and token.value > 90:
        return meaning, token.value / 100
    needs_none = dimension in ("count", "rate") or (dimension == "fraction" and token.value < 1)
    if token.unit == "unclear" or (token.unit == "number" and not needs_none):
        number = token.text.strip("$ ").rstrip("GgTtMmBbSsIiEe/ ") if token.unit == "unclear" else token.text
        units = _UNITS.get(dimension, "ms, Mbit/s, GB, requests/s or another")
        raise passage.question(f"What is the unit of {{}}: {units}?", at, answer=f"{number} {{answer}}")
    if meaning in ("", "latency", "percentile"):
        choices = ", ".join(name for name in lexicon.MEANINGS_OF[token.unit] if name in DIMENSION)
        hint = " If it is a bandwidth, say per second." if token.unit == "size" else ""
        raise passage.question(f"Which metric is {{}} about: {choices}?{hint}", at, answer="{} {answer}")
    # Nobody asks for 99% errors: "quality at least 99%" speaks of the rest.
    complements = {metric: name for name, metric in lexicon.COMPLEMENTS.items() if metric != "cache_hit_rate"}
    return complements[meaning] if meaning in complements and 0.9 <= token.value <= 1 else meaning, token.value
