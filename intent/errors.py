"""The one error that bad input raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Reads as `FILE:LINE: cause; way out`, without the parts that are not known."""

    def __init__(self, cause: str, source: str | None = None, line: int | None = None) -> None:
        self.cause, self.source, self.line = cause, source, line
        place = ":".join(str(part) for part in (source, line) if part)
        super().__init__(f"{place}: {cause}" if place else cause)


@contextmanager
def errors_from(source: str | None = None, line: int | None = None) -> Iterator[None]:
    """Gives an InputError this source and line, where it has none of its own."""
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, error.source or source, error.line or line) from None


def quoted(text: object) -> str:
    """A user's text for a message: short, on one line, and free of control characters."""
    if isinstance(text, list | tuple | dict):  # its `str` would be Python's, and not what the user wrote
        return "a mapping" if isinstance(text, dict) else "a list"
    printable = "".join(letter if letter.isprintable() else " " for letter in str(text)[:81])
    return f'"{printable[:77]}..."' if len(printable) > 80 else f'"{printable}"'


def suggest(word: str, known: Iterable[str]) -> str:
    """The way out of a misspelling: the closest known word, or else all of them."""
    by_lower = {each.lower(): each for each in known}
    close = get_close_matches(word.lower()[:80], by_lower, n=1)
    return f'did you mean "{by_lower[close[0]]}"?' if close else f"use one of {', '.join(by_lower.values())}"
