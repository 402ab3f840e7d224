"""A scanned text: its tokens, its clauses, and where the lexicon's phrases stand in it."""

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping
from copy import copy
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from intent.translate.scan import lexicon
from intent.translate.scan.chinese import possessors
from intent.translate.scan.scanner import normalize, scan
from intent.translate.scan.tokens import Token

_MARKS = {"amount": "#", "stat": "@stat", "when": "@when", "match": "@match", "label": "@label"}
_A_NAME = "somename"
_ENDS_SENTENCE = {".", ";", "|", "!", "?", "\n", "•"}
_ENDS_CLAUSE = {",", "--", "(", ")", "and", "but", "while", "whereas", "provided", "so", "because", "since", "though"}
_ENDS_CLAUSE |= {"although", "plus", "then", "yet", "if", "unless"}


class Cue(NamedTuple):
    """A phrase, over the tokens from `start` up to `end`."""

    name: str
    start: int
    end: int


@cache
def _compiled(phrases: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\S)(?:{phrases})(?!\S)")


class Passage:
    def __init__(self, text: str, classes: Collection[str] = ()) -> None:
        self.text = normalize(text, classes)
        self.tokens = scan(self.text)
        self.possessors = possessors(text)
        self._index([_MARKS.get(token.kind) or _spaced(token.text) for token in self.tokens])

    def with_names(self, positions: Collection[int]) -> "Passage":
        """The same tokens, but these are names and nothing else: a class called reports is no sign of a measurement."""
        named = copy(self)
        named._index([_A_NAME if at in positions else shown for at, shown in enumerate(self._shown)])
        return named

    def _index(self, shown: list[str]) -> None:
        self._shown = shown
        offsets = accumulate((len(word) + 1 for word in shown), initial=0)
        self._token_at = {offset: at for at, offset in enumerate(offsets)}
        self._matches: dict[str, list[re.Match[str]]] = {}
        self.amounts = self.of_kind("amount")
        self.metrics = self.cues(lexicon.METRIC_PHRASES)
        self.priorities = self.cues(lexicon.PRIORITY_PHRASES)
        if self.find("priority|priorities|prio|outranks|ranks?|importance"):  # "priorities: voice high, batch low"
            bare = self.cues(lexicon.BARE_PRIORITIES)
            self.priorities += [
                cue for cue in bare if not any(each.start <= cue.start < each.end for each in self.priorities)
            ]
        self.zeros = self.find(lexicon.ZERO)
        self._sentences = [0, *(at + 1 for at, token in enumerate(self.tokens) if token.text in _ENDS_SENTENCE)]
        self._clauses = sorted({*self._sentences, *(at for at in range(len(self.tokens)) if self._starts_clause(at))})

    def of_kind(self, kind: str) -> list[int]:
        return [at for at, token in enumerate(self.tokens) if token.kind == kind]

    def line(self, start: int, end: int) -> str:
        """Tokens as the lexicon sees them."""
        return " ".join(self._shown[max(start, 0) : max(end, 0)])

    def says(self, phrases: str, span: range) -> bool:
        return bool(_compiled(phrases).search(self.line(span.start, span.stop)))

    def precedes(self, phrases: str, at: int) -> bool:
        return bool(_compiled(f"(?:{phrases})$").search(self.line(at - 8, at)))

    def follows(self, phrases: str, at: int) -> bool:
        return bool(_compiled(phrases).match(self.line(at + 1, at + 9)))

    def is_only(self, phrases: str, start: int, end: int) -> bool:
        return bool(re.fullmatch(phrases, self.line(start, end)))

    def is_dismissed(self, cue: Cue) -> bool:
        """Named only to be set aside: "it's not the throughput that hurts"."""
        return self.says(lexicon.DISMISSES, self.clause(cue.start))

    def listed_with(self, at: int) -> list[int]:
        """The amounts of "6s and 30s" or "200/800ms", for any one of them. A range is not a list."""
        runs: list[list[int]] = []
        for amount in self.amounts:
            joined = runs and self.is_only(r",|/|and|, and", runs[-1][-1] + 1, amount)
            if joined and not self.precedes("between", runs[-1][0]):
                runs[-1].append(amount)
            else:
                runs.append([amount])
        return next(run for run in runs if at in run)

    def find(self, phrases: str, name: str = "") -> list[Cue]:
        """Matches that begin and end with a token, so that "low-cost" as a name holds no cost."""
        if phrases not in self._matches:
            self._matches[phrases] = list(_compiled(phrases).finditer(self.line(0, len(self.tokens))))
        starts, matches = self._token_at, self._matches[phrases]
        return [
            Cue(name, starts[m.start()], starts[m.end() + 1])
            for m in matches
            if m.start() in starts and m.end() + 1 in starts
        ]

    def cues(self, named: Mapping[Any, str]) -> list[Cue]:
        found = [cue for name, phrases in named.items() for cue in self.find(phrases, name)]
        kept: list[Cue] = []
        for cue in sorted(found, key=lambda cue: (cue.start, -cue.end)):
            if not kept or cue.start >= kept[-1].end:
                kept.append(cue)
        return kept

    def sentence(self, at: int) -> range:
        return self._around(self._sentences, at)

    def clause(self, at: int) -> range:
        return self._around(self._clauses, at)

    def before(self, at: int) -> range:
        """The tokens of an amount's clause that lead up to it, after any other amount."""
        return range(max([self.clause(at).start, *(other + 1 for other in self.amounts if other < at)]), at)

    def after(self, at: int) -> range:
        return range(at + 1, min([self.clause(at).stop, *(other for other in self.amounts if other > at)]))

    def quote(self, start: int, end: int | None = None) -> str:
        return '"' + self.text[self.tokens[start].start : self.tokens[(end or start + 1) - 1].end][:60] + '"'

    def answer_template(self, start: int, end: int, template: str) -> str:
        """The text with some tokens rewritten. `{}` in the template stands for them."""
        first, last = self.tokens[start].start, self.tokens[end - 1].end
        return self.text[:first] + template.replace("{}", self.text[first:last]) + self.text[last:]

    def without(self, positions: list[int]) -> str:
        text = self.text
        for at in sorted(positions, reverse=True):
            text = text[: self.tokens[at].start] + text[self.tokens[at].end :]
        return text

    def _around(self, starts: list[int], at: int) -> range:
        index = bisect_right(starts, at)
        return range(starts[index - 1], starts[index] if index < len(starts) else len(self.tokens))

    def _starts_clause(self, at: int) -> bool:
        word = self.tokens[at].text
        if any(cue.start < at < cue.end for cue in self.metrics) or (word == "and" and self.precedes("between #", at)):
            return False
        if word in ("(", ")") and (self.follows(r"@\w+ \)", at) or self.precedes(r"\( @\w+", at)):
            return False
        if word == "regardless" or (word == "no" and self.follows("matter", at)):
            return True
        if word == "with":
            return any(token.kind == "amount" for token in self.tokens[self.sentence(at).start : at])
        if word in ("to", "as", "/"):
            return self.follows(r"protect|leave|make room|long as|spare|save|avoid", at) or (
                word == "/" and self.precedes("#", at) and not self.follows("#|tok|token", at)
            )
        return word in _ENDS_CLAUSE


def _spaced(word: str) -> str:
    return "." if word == "\n" else re.sub(r"(?<=\w)[_-](?=\w)", " ", word)


def shown_to_model(token: Token) -> str:
    """A model sees the kind of each amount and never its digits; of a percentage, only whether it is near an end."""
    if token.kind == "word":
        return ";" if token.text == "\n" else token.text
    if token.kind != "amount":
        return {"stat": "median", "when": "tonight", "match": "port", "label": "id"}[token.kind]
    if token.unit == "fraction":
        return "99 %" if token.value >= 0.9 else "40 %" if token.value > 0.05 else "1 %"
    examples = {
        "time": "ms",
        "size": "gb",
        "bandwidth": "bits",
        "price": "dollars",
        "tokens": "words",
        "requests": "calls",
    }
    return "5 " + (examples | {"rate": "hz", "number": "", "unclear": "g", "foreign": "degrees"})[token.unit]
