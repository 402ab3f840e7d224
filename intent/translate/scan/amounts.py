"""Numbers with their units, and statistics, as they stand in prose."""

import re
from collections.abc import Iterator
from decimal import Decimal

from intent.errors import InputError
from intent.translate.scan.numerals import digits
from intent.translate.scan.tokens import Token, Unit
from intent.units import parse_bandwidth, parse_size, seconds_in

_N = r"(?:\d+(?:\.\d+)?|\.\d+)(?:e-?\d\d?(?!\w))?"
_PER = r" ?(?:/ ?|per[ -]|an? |every |each |in an? )"
_PERIOD = r"(?:s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)\b"
_LONG_PERIOD = r"(?:d|day|week|wk|month|mo|year|night)\b"
_DATA = (
    r"(?:[kmg] b(?=ps)|[kmgt]i?(?:bits?|bytes?|b)|(?:kilo|mega|giga|tera|kibi|mebi|gibi|tebi) ?(?:bits?|bytes?)"
    r"|bytes?|bits?(?= ?/| per)|b(?=ps))"
)
_TOKENS = r"(?:(?:output|generated|completion|out|decode)[ -])?(?:tokens?|toks?|tkns?|t(?=/))"
_REQUESTS = r"(?:[a-z-]+ )?(?:requests?|reqs?|calls?|quer(?:y|ies)|r(?=/))"
_MONEY = r"(?:us ?)?(?:dollars?|usd|bucks?|cents?|\$|¢)"
_PER_TOKENS = (
    r"(?:/ ?|per[ -]|an? |for (?:every |each )?|(?=1000))(?P<per>1000000|1000|1? ?m(?:illion|il|m)?|1? ?k"
    r"|thousand|(?=tok))"
    rf"[ -]?{_TOKENS}?\b"
)
_UNITS = {
    "price": rf"{_MONEY}(?![a-z])|c(?= ?/| per)",
    "fraction": r"%|per ?cent\b|pct\b|percentage points?\b|‰|ppm\b|basis points?\b",
    "tokens": rf"tp[sm]\b|{_TOKENS}{_PER}{_PERIOD}",
    "requests": rf"[rq]p[smh]\b|{_REQUESTS}{_PER}{_PERIOD}",
    "volume": rf"(?:{_DATA}|{_TOKENS}|{_REQUESTS})(?:{_PER}{_LONG_PERIOD}| (?:daily|weekly|monthly))",
    "bandwidth": rf"{_DATA}(?:ps\b|{_PER}{_PERIOD})|(?:[kmgt]i?|kilo|mega|giga|tera) ?bits?\b|gbe\b",
    "size": rf"{_DATA}\b|[kmgt]i\b",
    "time": (
        r"(?:(?:milli|micro|nano)[ -]?)?sec(?:ond)?s?\b|[mun]secs?\b|[mun]?s\b|millis\b|micros\b|min(?:ute)?s?\b"
        r"|h(?:ou)?rs?\b|h\b"
    ),
    "rate": rf"{_PER}{_PERIOD}",
    "unclear": r"(?:gigs?|megs?|g|t)\b",
    "foreign": r"€|£|euros?\b|eur\b|yuan\b|rmb\b|°[cf]?|degrees\b|k?w(?:atts?|h)?\b|x\b|×|fps\b|iops\b|pps\b",
}
_AMOUNT = re.compile(
    rf"(?<![a-z\d.])(?P<sign>(?<![^ =<>(])-(?=\d))?(?P<currency>(?:us)?\$ ?|usd ?|[€£¥] ?)?(?P<number>{_N})"
    r"(?P<scale> ?k(?![a-z])|m(?![a-z/])|m(?=/s))?"
    rf"(?:\+?[ -]?(?:{'|'.join(f'(?P<{name}>{unit})' for name, unit in _UNITS.items())})|(?![a-z\d]|\.\d))",
    re.I,
)
_STAT = re.compile(
    rf"(?<![a-z\d])(?:(?:tp|p)[ -]?(?P<short>\d{{2,4}}(?:\.\d+)?)(?![a-z\d])|(?P<long>{_N}) ?(?:th|st|nd|rd)?[ -]?"
    r"(?:percentile|pctl|pctile|%-?ile|pct(?<=th pct))|(?P<bare>[5-9]\d(?:\.\d+)?)th\b|(?P<median>medians?)\b"
    r"|(?:on )?(?:averag(?:e|es|ing)|avg|(?<!\bi )(?<!\bwe )mean)(?![a-z]))",
    re.I,
)


def find_stats(text: str) -> Iterator[Token]:
    for found in _STAT.finditer(text):
        number = found["short"] or found["long"] or found["bare"] or ("50" if found["median"] else "")
        if re.fullmatch(r"99\d+", number):  # p999 is p99.9
            number = f"99.{number[2:]}"
        yield Token("stat", f"p{digits(Decimal(number))}" if number else "mean", *found.span())


def find_amounts(text: str) -> Iterator[Token]:
    position = 0
    while found := _AMOUNT.search(text, position):
        value = Decimal(found["number"]) * {"": 1, "k": 10**3, "m": 10**6}[(found["scale"] or "").strip().lower()]
        position = found.end()
        if found["currency"] or found["price"]:
            unit, value, position = _price(found, value)
        else:
            unit, value = _measure(found, value)
        yield Token(
            "amount",
            text[found.start() : position],
            found.start(),
            position,
            unit,
            float(-value if found["sign"] else value),
        )


def _price(found: re.Match[str], value: Decimal) -> tuple[Unit, Decimal, int]:
    """What a price is for follows it, or else stands once elsewhere: "cost per million tokens under $2"."""
    text, end = found.string, found.end()
    if re.search("[€£¥]", found["currency"] or "") or re.match(
        rf"{_PER}(?:{_PERIOD}|{_LONG_PERIOD}|req)(?! tok)", text[end:], re.I
    ):
        return "foreign", value, end
    if found["rate"]:
        return "foreign" if found["rate"].strip("/ ").lower() != "m" else "price", value, end
    after = re.compile(f" ?{_PER_TOKENS}", re.I).match(text, end)
    per = after or re.search(
        r"(?:/ ?|per[ -]|\b(?=\S+ (?:\w+ )?tokens\b(?! ?/| per)))(?P<per>1000000|1000|1? ?m(?:illion|tok)?|1? ?k"
        r"|thousand)\b",
        text,
        re.I,
    )
    if not per:
        return "unclear", value, end
    tokens = 1 if not per["per"] else 1000 if re.fullmatch(r"1000|1? ?k|thousand", per["per"], re.I) else 10**6
    cents = 100 if re.search("cent|¢|^c$", found["price"] or "", re.I) else 1
    return "price", value * 10**6 / tokens / cents, after.end() if after else end


def _measure(found: re.Match[str], value: Decimal) -> tuple[Unit, Decimal]:
    name = next((name for name in _UNITS if found[name]), None)
    written = found[name] if name else ""
    counted: dict[str | None, Unit] = {"tokens": "tokens", "requests": "requests", "rate": "rate"}
    if name in counted:
        period = written[-1] if re.fullmatch(r"[trq]p[smh]", written, re.I) else re.split(r"[ /-]", written)[-1]
        return counted[name], value / (seconds_in(period) or 1)
    if name == "fraction":
        return "fraction", value / {"‰": 10**3, "ppm": 10**6, "bas": 10**4}.get(written[:3].lower(), 100)
    if name == "time":
        return "time", value * (seconds_in(re.sub("[ -]", "", written)) or 1)
    if name == "size":
        return "size", value * parse_size(f"1{written}")
    if name == "bandwidth":
        return _bandwidth(written, value)
    if name == "unclear":
        return "unclear", value
    return "foreign" if name else "number", value


def _bandwidth(written: str, value: Decimal) -> tuple[Unit, Decimal]:
    data, *period = re.split(f"(?i){_PER}(?={_PERIOD})", re.sub("(?i)gbe", "Gbit", written))
    try:
        each_second = Decimal(parse_bandwidth(f"1{data}{'/s' if period else ''}"))
    except InputError:
        return "unclear", value
    return "bandwidth", value * each_second / ((seconds_in(period[0]) if period else None) or 1)
