"""Drafts by n-gram lookup: what followed the last time that the text ended as it does now."""

from engine.reports import Guesses

_LENGTHS = (3, 2)  # of the ending that is looked up, the surest first
_REHEARSED, _REHEARSAL_CONTEXT = 128, 1024  # tokens; it takes about a millisecond


class Drafter:
    """Indexes one growing list of tokens."""

    def __init__(self) -> None:
        self._follows: dict[tuple[int, ...], int] = {}
        self._indexed = max(_LENGTHS)

    def draft(self, tokens: list[int], most: int) -> list[int]:
        for position in range(self._indexed, len(tokens)):
            for length in _LENGTHS:
                self._follows[tuple(tokens[position - length : position])] = position
        self._indexed = max(self._indexed, len(tokens))
        for length in _LENGTHS:
            if start := self._follows.get(tuple(tokens[-length:])):
                # A match near the end is a loop, and is carried on as one.
                return (tokens[start : start + most] * most)[:most]
        return []


def rehearse(tokens: list[int], produced: int) -> Guesses:
    """On the last tokens that a request produced."""
    start = len(tokens) - min(produced, _REHEARSED)
    drafter, known = Drafter(), tokens[max(start - _REHEARSAL_CONTEXT, 0) : start]
    drafted = right = 0
    for token in tokens[start:]:
        draft = drafter.draft(known, 1)
        drafted, right = drafted + len(draft), right + (draft == [token])
        known.append(token)
    return Guesses(len(tokens) - start, drafted, right)
