"""The text of one choice, token by token: whole characters only, sorted into its parts, and ended by a stop string."""

import codecs
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from engine.messages import Logprob

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class ToolCallDelta(NamedTuple):
    """With a name, the start of a call. Without, more of the last call's arguments."""

    name: str | None
    arguments: str


class Delta(NamedTuple):
    """What some text adds to an answer."""

    content: str = ""
    calls: Sequence[ToolCallDelta] = ()
    reasoning: str = ""


class TokenOutput(NamedTuple):
    """What one token adds to one choice."""

    choice: int
    token: int | None  # None when a choice ends without one
    delta: Delta
    logprob: Logprob | None
    finish: str | None
    stop_string: str | None = None  # that ended the choice


class OutputParser(Protocol):
    def feed(self, text: str, last: bool) -> Delta:
        """What this text makes certain."""


class PlainTextParser:
    def feed(self, text: str, last: bool) -> Delta:
        return Delta(text)


def joined(deltas: Sequence[Delta]) -> Delta:
    calls: list[tuple[str | None, list[str]]] = []
    for name, arguments in (call for delta in deltas for call in delta.calls):
        if name is not None or not calls:
            calls.append((name, []))
        calls[-1][1].append(arguments)
    return Delta(
        "".join([delta.content for delta in deltas]),
        [ToolCallDelta(name, "".join(parts)) for name, parts in calls],
        "".join([delta.reasoning for delta in deltas]),
    )


def safe_length(text: str, markers: Sequence[str]) -> int:
    """How much of the text's head cannot turn out to be the start of a marker."""
    for start in range(max(0, len(text) - max(map(len, markers)) + 1), len(text)):
        tail = text[start:]
        if any(marker.startswith(tail) for marker in markers):
            return start
    return len(text)


class TextStream:
    """Stop strings are looked for in the content alone, so none cuts a call's arguments short."""

    def __init__(self, parser: OutputParser, stops: Sequence[str], keeps_stop: bool = False) -> None:
        self._decoder = _Utf8Decoder("replace")
        self._parser = parser
        self._stops, self._keeps_stop = stops, keeps_stop
        self._held = ""
        self.stop_string: str | None = None

    def feed(self, data: bytes, last: bool, may_stop: bool = True) -> Delta:
        """What these bytes make certain. Once `stop_string` is set, there is no more."""
        delta = self._parser.feed(self._decoder.decode(data, last), last)
        return delta._replace(content=self._up_to_stop(delta.content, last)) if self._stops and may_stop else delta

    def _up_to_stop(self, text: str, last: bool) -> str:
        text = self._held + text
        # The stop string that ends first wins, so the answer does not depend on where tokens end.
        found = [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]
        if found:
            end, start = min(found)
            self.stop_string = text[start:end]
            return text[: end if self._keeps_stop else start]
        certain = len(text) if last else safe_length(text, self._stops)
        self._held = text[certain:]
        return text[:certain]
