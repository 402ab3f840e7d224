"""Schedules, ports, subnets and the names of things, as they stand in prose."""

import re
from collections.abc import Iterator
from typing import Any

from intent.translate.scan.tokens import NeedsClarification, Token

_CLOCK = r"(?:\d\d?(?:[:.h]\d\d)? ?[ap]\.?m\b\.?|\d\d?[:h]\d\d(?::00)?|noon|midday|midnight|\d\d?(?: ?o'?clock)?)"
_PART_OF_DAY = r"(?: (?:in the (?:morning|afternoon|evening)|at night))?"
_SPAN = re.compile(
    rf"(?<![\w.:/-])(?:(?P<lead>from|between|during|outside(?: of)?|except(?: from| between)?|after) )?"
    rf"(?P<start>{_CLOCK}{_PART_OF_DAY}) ?(?:-|~|->|→|to|until|till?|through|thru|and(?: before| until)?) ?"
    rf"(?P<end>{_CLOCK}{_PART_OF_DAY})(?![\d%/]|[:.]\d| ?(?:ms|s|sec|[kmg]b))",
    re.I,
)
_ZONE = re.compile(
    r"\b(?:(?:Africa|America|Asia|Australia|Europe|Pacific|US)/\w+|(?:UTC|GMT)(?:[+-]\d\d?)?"
    r"|(?-i:[ECMP][SD]?T|CES?T|BST|JST|IST|SGT))\b",
    re.I,
)
_ZONES = {
    **dict.fromkeys(("ET", "EST", "EDT"), "America/New_York"),
    **dict.fromkeys(("PT", "PST", "PDT"), "America/Los_Angeles"),
    **dict.fromkeys(("CET", "CEST"), "Europe/Berlin"),
    "BST": "Europe/London",
    "JST": "Asia/Tokyo",
    "SGT": "Asia/Singapore",
    "GMT": "UTC",
}
_DAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)days?|mon|tue|wed|thu|fri|sat|sun)"
_DAYS = re.compile(
    r"\b(?:week(?:day|end)s?\b(?<!last weekend)(?<!this weekend)(?<!the weekend)"
    rf"|{_DAY} ?(?:-|to|through|thru) ?{_DAY}\b"
    rf"|(?:every {_DAY}|{_DAY}(?<=days))(?:(?:,| and) {_DAY})*\b)",
    re.I,
)
_PROTOCOL = r"tcp|udp|sctp|icmp"
_PORTS = r"\d{1,6}(?: ?(?:-|to|through|\.\.) ?\d{3,6})?(?![\d.]\d| ?(?:%|[kmg]i?b|ms\b))\b"
_MATCHES = {
    "subnet": r"(?<![\w.])(\d{1,3}(?:\.\d{1,3}){3}(?:/\d{1,3})?"
    r"|[0-9a-f]{1,4}(?::[0-9a-f]{1,4})*::[0-9a-f:]*(?:/\d{1,3})?)",
    "port": rf"(?:\b[ds]?ports?(?: range| number)?[ :=#]{{0,2}}|(?<=tcp|udp)[ /:]|(?<=\s):|(?<=\0):)({_PORTS})"
    rf"|\b(\d{{1,5}})/(?={_PROTOCOL})",
    "protocol": rf"\b({_PROTOCOL})\b(?! (?:and|or) (?:tcp|udp))(?<!tcp and udp)(?<!udp and tcp)(?<!tcp or udp)",
    "dscp": r"\bdscp(?: value| class| mark(?:ing)?| is)?[ :=-]{0,3}(\d+|ef|af\d\d|cs\d)\b"
    r"|\b((?-i:EF)|af[1-4][1-3]|cs[0-7])\b",
}
# Tickets, dates, versions, hardware and status codes hold digits and are never targets.
_LABEL = re.compile(
    r"(?-i:\b(?!SUB|MAX|MIN|TTFT|ITL|TPOT)[A-Z]{2,}-\d+\b(?! ?(?:ms|%)))|#\d+|\b\d{4}-\d\d-\d\d\b|\b24[/x]7\b"
    r"|\bv\d+(?:\.\d+)*\b"
    r"|\b\d+(?:\.\d+)?(?-i:B)\b|\b\d+x ?[a-z]\d+\w*|\b(?:llama|gpt|qwen|mistral|gemma)[\w.-]*\d[\w.-]*"
    r"|\b\d+-bit\b|^ *\d\d?[.)](?= )"
    r"|(?<= )\(?\d\)(?= )(?<![<>=] \d\))"
    r"|\b(?:ticket|issue|incident|sprint|phase|step|section|version|rack|http|clause) \d+(?:\.\d+)*\b|https?://\S+",
    re.I | re.M,
)

_DURATION = r"\d+(?:\.\d+)?[ -]?(?:s|secs?|seconds?|m|mins?|minutes?|h|hours?)\b"
_SETTINGS = {
    "window": rf"(?:\b(?:over|in|per) (?:an? |any |each )?(?:rolling |sliding )?)?({_DURATION}) (?:rolling "
    r"|sliding )?windows?\b"
    rf"|\b(?:window(?: of|:)?|(?:measured|judged|evaluated) over) ({_DURATION})",
    "optimize": r"\boptimi[sz](?:e|ed|ing) for (throughput|latency|cost|quality)\b",
    "link": r"\bon link (?!delay|queue|share|latency|bandwidth|capacity)([a-z][\w-]*)",
}


def find_settings(text: str) -> Iterator[Token]:
    """These reach as far as a schedule does, so they are tokens of its kind."""
    for key, pattern in _SETTINGS.items():
        for found in re.finditer(pattern, text, re.I):
            value = next(filter(None, found.groups())).lower()
            yield Token(
                "when", found[0], *found.span(), fields={key: value.replace("-", "") if key == "window" else value}
            )


def find_labels(text: str) -> Iterator[Token]:
    return (Token("label", found[0], *found.span()) for found in _LABEL.finditer(text))


def find_lone_times(text: str) -> Iterator[Token]:
    return (Token("label", found[0], *found.span()) for found in re.finditer(r"(?i)\b\d\d?(?::\d\d| ?[ap]m)\b", text))


def find_matches(key: str, text: str) -> Iterator[Token]:
    for found in re.finditer(_MATCHES[key], text, re.I):
        value = re.sub(r" ?(?:to|through|\.\.) ?", "-", next(filter(None, found.groups())).lower())
        yield Token("match", found[0], *found.span(), fields={key: value})


def find_schedules(text: str) -> Iterator[Token]:
    spans = [
        found for found in _SPAN.finditer(text) if re.search(r"[:a-z]|^0\d", f"{found['start']} {found['end']}", re.I)
    ]
    for found in spans:
        yield Token("when", found[0], *found.span(), fields={"when": _span(found)})
    days = list(_DAYS.finditer(text))
    for found in days:
        listed = re.sub(r" (?:to|through|thru) ", "-", found[0].lower()).replace("every ", "").replace(" and ", ",")
        yield Token("when", found[0], *found.span(), fields={"days": listed})
    for found in _ZONE.finditer(text) if spans or days else ():
        yield Token("when", found[0], *found.span(), fields=_zone(found[0]))


def _zone(written: str) -> dict[str, Any]:
    if offset := re.fullmatch(r"(?i)(?:UTC|GMT)([+-]\d+)", written):
        return {"timezone": f"Etc/GMT{-int(offset[1]):+d}"}  # the Etc zones count westward
    return {"timezone": _ZONES.get(written.upper(), written)}


def _span(found: re.Match[str]) -> str:
    (start, start_half), (end, end_half) = _minutes(found["start"]), _minutes(found["end"])
    # "9 to 5pm", "6-11pm": the unmarked end takes the half of the day that makes the span shorter than 12 hours.
    if end_half and not start_half and 60 <= start < 780 and not found["start"].startswith("0"):
        start = min(start % 720, start % 720 + 720, key=lambda minute: (end - minute - 1) % 1440)
    elif start_half and not end_half and 60 <= end < 780 and not found["end"].startswith("0"):
        end = min(end % 720, end % 720 + 720, key=lambda minute: (minute - start - 1) % 1440)
    if start > 1440 or end > 1440:
        raise NeedsClarification(
            f'"{found[0]}" is not a span of the day. Which hours are meant, as in 08:00-20:00?', _with_answer(found)
        )
    if (found["lead"] or "").lower().startswith(("outside", "except")):
        start, end = end, start
    return "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in (start % 1440, end))


def _with_answer(found: re.Match[str]) -> str:
    return f"{found.string[: found.start()]}{{answer}}{found.string[found.end() :]}"


def _minutes(clock: str) -> tuple[int, bool]:
    """Minutes from midnight, and whether the half of the day was stated."""
    clock = clock.lower()
    found = re.match(r"(\d+)(?:[:.h](\d\d))?", clock)
    if not found:
        return (0 if clock.startswith("midnight") else 720), True
    hour, minute = int(found[1]), int(found[2] or 0)
    late, early = re.search(r"p\.?m|afternoon|evening|night", clock), re.search(r"a\.?m|morning", clock)
    if (late or early) and hour <= 12:
        hour = hour % 12 + (12 if late and not ("night" in clock and hour % 12 < 5) else 0)
    return (hour * 60 + minute if minute < 60 else 9999), bool(late or early)
