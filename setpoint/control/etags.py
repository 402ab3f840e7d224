"""Entity tags of intents, by which a change can insist on the state that it was made for."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from intent.schema import Intent


class Outdated(Exception):
    """The intents are no longer as the caller last saw them."""


def etag(intents: Iterable[Intent]) -> str:
    documents = [intent.document() for intent in sorted(intents, key=lambda intent: intent.name)]
    return f'"{hashlib.sha256(json.dumps(documents).encode()).hexdigest()[:20]}"'


class Expected(NamedTuple):
    """An If-Match header, about the intent `name` or else about all of them."""

    if_match: str
    name: str | None = None

    def check(self, stored: Iterable[Intent]) -> None:
        intents = [intent for intent in stored if self.name in (None, intent.name)]
        if self.name and not intents:
            raise Outdated(f"intent {self.name} does not exist any more; nothing was changed")
        if not {"*", etag(intents)} & {tag.strip() for tag in self.if_match.split(",")}:
            what = f"intent {self.name} has" if self.name else "the intents have"
            raise Outdated(f"{what} changed since you looked; nothing was changed, so look again and repeat it")
