"""Typos in the words that carry meaning, mended when one slip of a finger explains them."""

import re
from collections.abc import Collection

from intent.translate.wordlists import words

ORDINARY = words("ordinary.txt")
COMMON_CLASSES = words("classes.txt")

_KEYWORDS = ["ttft", "tpot", "latency", "throughput", "transfer", "bandwidth", "memory", "availability", "priority", "percentile", "percent", "average", "median", "second", "seconds", "millisecond", "milliseconds", "microseconds", "minute", "minutes", "token", "tokens", "request", "requests", "packet", "packets", "error", "errors", "success", "cache", "quality", "perplexity", "million", "dollars", "limit", "throttle", "reserve", "guarantee", "under", "below", "above", "least", "most", "than", "exceed", "between", "first", "queueing", "queuing", "delay", "megabytes", "megabits", "gigabytes", "gigabits", "traffic", "should", "never", "keep", "within", "maximum", "minimum", "loss", "rate", "cost", "link", "high", "effort", "critical", "failure", "uptime", "output", "needs", "please", "backup", "backups", "checkpoint", "replication", "summarization", "autocomplete", "batch", "agent", "voice", "search", "chat", "must", "less", "more", "port"]
# Real words that lie one slip from a keyword.
_REAL = frozenset(
    ["lest", "blow", "fist", "cots", "form", "tan", "then", "lost", "lots", "mist", "post", "sort", "rare", "late", "sink", "cash", "catch", "patch", "match", "bath", "chart", "cheat", "coast", "moist", "taken", "broken", "pocket", "relay", "decay", "reverse", "deserve", "preserve", "medium", "media", "mediam", "seconded", "ports", "equality", "nigh", "sigh", "thigh", "tear", "tare", "lose", "less", "lass", "sport", "tempt", "muse", "must", "never", "newer", "cached", "rated"]
)


def is_ordinary(word: str) -> bool:
    return word in ORDINARY or word.removesuffix("s") in ORDINARY


def mend(text: str, classes: Collection[str]) -> str:
    def mended(found: re.Match[str]) -> str:
        word = found[0].lower()
        known = (_KEYWORDS, _REAL, COMMON_CLASSES, classes)
        if is_ordinary(word) or any(word in each or word.removesuffix("s") in each for each in known):
            return found[0]
        return next((keyword for keyword in (*classes, *_KEYWORDS) if _one_slip(word, keyword)), found[0])

    return re.sub(r"(?<![\w/-])[A-Za-z]{4,}(?![\w-])", mended, text)


def _one_slip(typed: str, meant: str) -> bool:
    """The shorter the word, the fewer kinds of slip count, since short words have many real neighbours."""
    if abs(len(typed) - len(meant)) > 1 or typed[0] != meant[0]:
        return False
    same = next(
        (at for at, (a, b) in enumerate(zip(typed, meant, strict=False)) if a != b), min(len(typed), len(meant))
    )
    rest, wanted = typed[same:], meant[same:]
    swapped = rest[:2] == wanted[:2][::-1] and rest[2:] == wanted[2:]
    doubled = rest[1:] == wanted and rest[0] == typed[same - 1] if rest else False
    dropped = rest == wanted[1:] and len(meant) >= 5
    inside_long_word = len(meant) >= 7 and len(wanted) > 1 and rest[1:] in (wanted, wanted[1:])
    return swapped or doubled or dropped or inside_long_word
