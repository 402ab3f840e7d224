"""The seeded generator of training sentences, in English and Chinese, from the rules in `grammar/`."""

import random
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from intent.translate.model.fillers import Fillers
from intent.translate.model.labels import MEANINGS, TAGS
from intent.translate.scan import lexicon
from intent.translate.scan.lexicon import natural_op
from intent.translate.scan.passage import shown_to_model
from intent.translate.scan.scanner import normalize, scan
from intent.translate.scan.tokens import Token

_EITHER_WAY = ("bandwidth", "link_share", "memory", "request_rate", "throughput", "engine_share")
_TOPICS = [
    *lexicon.TIMES,
    *lexicon.FRACTIONS,
    *("cost", "concurrency", "concurrency", "tokens", "tokens", "spend", "input_throughput"),
    *("ttft", "e2e", "itl", "bandwidth", "request_rate", "latency"),
    *_EITHER_WAY * 3,
    *("unsupported_fraction", "unsupported_time", "unsupported_size"),
]
_VALUES = {
    **dict.fromkeys((*lexicon.TIMES, "latency", "unsupported_time"), "{300ms|2 seconds|half a second}"),
    **dict.fromkeys(("error_rate", "packet_loss", "quality_loss"), "{1%|0.1%|2 percent|1%|8%}"),
    **dict.fromkeys(("success_rate", "packet_delivery", "quality_kept"), "{99.9%|98%}"),
    **dict.fromkeys(("memory", "unsupported_size"), "16 GiB"),
    "cache_hit_rate": "{60%|75%|95%}",
    "cache_miss_rate": "{20%|5%}",
    **dict.fromkeys(("link_share", "engine_share"), "{30%|50%|5%|20%|90%}"),
    "unsupported_fraction": "{80%|2%|95%}",
    "throughput": "5k tokens/s",
    "request_rate": "20 rps",
    "cost": "$2/Mtok",
    "bandwidth": "2 Gbps",
    "concurrency": "8",
    "tokens": "1M tokens a day",
    "spend": "$200 a month",
    "input_throughput": "50k input tokens/min",
}
# These rules choose a new meaning to write about; the rules inside them keep it.
_NEW_TOPIC = {"wish", "also", "zh_wish", "background", "vague", "item", "pronoun_wish", "introduced", "zh_also"}
ASIDES = {"aside", "background", "observation", "introduced", "lead_in", "heading", "greeting", "signature"}
_PIECE = re.compile(r"<(\w+)>")
_CHOICE = re.compile(r"\{([^{}]*)\}")
_BRACKET = re.compile(r"(\[[^:\]]+:|\])")


class Word(NamedTuple):
    """A token as the model sees it, with its labels. A word has a tag; an amount has a role, and maybe a meaning."""

    shown: str
    tag: str | None = None
    role: str | None = None
    meaning: str | None = None


def sentences(seed: int) -> Iterator[list[Word]]:
    chance = random.Random(seed)
    written = " ".join(line for rule in _grammar().values() for line in rule)
    fillers = Fillers(chance, re.findall(r"(?<![\w<\[])[a-z]{4,}\b", written))
    writer = _Writer(chance, fillers)
    while True:
        for marked in writer.contrasting_pair():
            yield _roughened(_labelled(marked), chance, fillers)


class _Writer:
    def __init__(self, chance: random.Random, fillers: Fillers) -> None:
        self._chance = chance
        self._rules = _grammar()
        self._fillers = fillers
        self._sides = ("<=", ">=")
        self._random_words = {"N": fillers.noun, "verbed": fillers.past_verb, "adverb": fillers.adverb}

    def contrasting_pair(self) -> list[str]:
        """One sentence, and at times a second from the same random choices, with its floors and caps swapped."""
        count, pair = self._chance.choice((1, 1, 2)), []
        state = self._chance.getstate()
        for self._sides in [("<=", ">="), (">=", "<=")][:count]:
            self._chance.setstate(state)
            with suppress(KeyError):  # not every meaning can be said in every way
                pair.append(self._expand("<request>", *self._topic()))
        return list(dict.fromkeys(pair))

    def _topic(self) -> tuple[str, str]:
        topic, side = self._chance.choice(_TOPICS), self._chance.choice(self._sides)
        return topic, natural_op(topic) or ("<=" if topic == "latency" else side)

    def _expand(self, text: str, topic: str, op: str) -> str:
        choices = 1
        while choices:
            text, choices = _CHOICE.subn(lambda found: self._chance.choice(found[1].split("|")), text)
        return _PIECE.sub(lambda found: self._piece(found[1], topic, op), text)

    def _piece(self, name: str, topic: str, op: str) -> str:
        if name == "C":
            listed = self._chance.random() < 0.25
            return f"[class:{self._piece('class_word', topic, op) if listed else self._fillers.class_name()}]"
        if name in self._random_words:
            return self._random_words[name]()
        if name in ("Q", "U", "X", "L", "H"):
            role = {"Q": op, "U": natural_op(topic) or "unstated", "X": "context", "L": ">=", "H": "<="}[name]
            value = "0.5" if self._chance.random() < 0.04 else self._expand(_VALUES[topic], topic, op)
            return f"[{role} {re.sub('^unsupported.*', 'unsupported', topic)}:{value}]"
        if name in ("stat", "stat_after"):
            return self._piece(f"{name}_time", topic, op) if topic in (*lexicon.TIMES, "latency") else ""
        if name in _NEW_TOPIC or (name == "terse" and self._chance.random() < 0.7):
            topic, op = self._topic()
        if name in ("shared", "again") and self._chance.random() < 0.3:
            topic, op = self._chance.choice(_EITHER_WAY), self._chance.choice(self._sides)
        if name == "range":
            topic = self._chance.choice(_EITHER_WAY)
        side = "le" if op == "<=" else "ge"
        if name == "says" and topic == "bandwidth" and self._chance.random() < 0.1:
            side = "unstated"
        keys = (f"{name}_{topic}_{side}", f"{name}_{topic}", f"{name}_{side}", f"{name}_{topic.split('_')[0]}", name)
        rule = self._rules[next((key for key in keys if key in self._rules), name)]
        text = self._expand(self._chance.choice(rule), topic, op)
        return f"[aside:{text}]" if name in ASIDES else text


def _grammar() -> dict[str, list[str]]:
    rules: dict[str, list[str]] = {}
    for file in sorted((files("intent.translate.model") / "grammar").iterdir(), key=str):
        for line in file.read_text(encoding="utf-8").splitlines():
            if re.fullmatch(r"\w+:", line):
                alternatives = rules[line[:-1]] = []
            elif line and not line.startswith("#"):
                alternatives.append(line)
    return rules


def _roughened(words: list[Word], chance: random.Random, fillers: Fillers) -> list[Word]:
    """People drop small words, add others and mistype; none of that changes a label."""
    at, draw = chance.randrange(len(words)), chance.random()
    word = words[at]
    if draw < 0.1:
        return [each for each in words if each.shown not in ("the", "a", "is", "be", "its", "our")] or words
    if draw < 0.2 and word.tag in ("other", "aside"):
        return [*words[:at], Word(fillers.adverb(), tag=word.tag), *words[at:]]
    if draw < 0.5 and word.tag == "other" and len(word.shown) > 3:
        slip = chance.randrange(1, len(word.shown))
        return [*words[:at], word._replace(shown=word.shown[:slip] + word.shown[slip + 1 :]), *words[at + 1 :]]
    return words


def _labelled(marked: str) -> list[Word]:
    """The product's own scanner reads each piece, so training and use see the same tokens."""
    words: list[Word] = []
    labels = ["other"]
    for text in _BRACKET.split(marked):
        if _BRACKET.fullmatch(text):
            labels = labels[:-1] if text == "]" else [*labels, text[1:-1]]
            continue
        label = labels[-1]
        role, _, meaning = ("unstated percentile" if label == "percentile" else label).partition(" ")
        for token in _scanned(text):
            if token.kind != "amount":
                words.append(Word(shown_to_model(token), tag=label if label in TAGS else "other"))
            else:
                fits = meaning in lexicon.MEANINGS_OF[token.unit] and meaning in MEANINGS
                known = (None, None) if label in TAGS else (role, meaning if fits else None)
                words.append(Word(shown_to_model(token), None, *known))
    return words


@cache
def _scanned(text: str) -> list[Token]:
    return scan(normalize("x" + text)[1:] if text.startswith("'s") else normalize(text))
