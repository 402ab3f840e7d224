"""The text of one choice, token by token: whole characters only, and nothing of a stop string."""

import codecs
from collections.abc import Sequence

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


def safe_length(text: str, markers: Sequence[str]) -> int:
    """How much of the text's head cannot turn out to be the start of a marker."""
    for start in range(max(0, len(text) - max(map(len, markers)) + 1), len(text)):
        tail = text[start:]
        if any(marker.startswith(tail) for marker in markers):
            return start
    return len(text)


class TextStream:
    def __init__(self, stops: Sequence[str]) -> None:
        self._decoder = _Utf8Decoder("replace")
        self._stops = stops
        self._held = ""
        self.stopped = False

    def feed(self, data: bytes, last: bool) -> str:
        """The text that these bytes make certain. Once `stopped` is set, there is no more."""
        text = self._decoder.decode(data, last)
        if not self._stops:
            return text
        text = self._held + text
        # The stop string that ends first wins, so the answer does not depend on where tokens end.
        found = [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]
        if found:
            self.stopped = True
            return text[: min(found)[1]]
        certain = len(text) if last else safe_length(text, self._stops)
        self._held = text[certain:]
        return text[:certain]
