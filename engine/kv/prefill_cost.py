"""What prefill takes just now. Chunks are sized by it, and keeping, restoring and fetching KV are weighed by it."""

from dataclasses import dataclass

from engine.knobs import BLOCK_TOKENS

_DECAY = 0.8


@dataclass
class PrefillCost:
    token_s: float = 0.001  # at the start of a prompt; a guess, until a step has been timed
    doubles_at: float = 32768  # the position at which attention costs as much as the rest
    _seconds: float = 0.0
    _work: float = 0.0

    def work(self, start: int, stop: int) -> float:
        """Of these positions, in tokens at the start of a prompt."""
        return (stop - start) * (1 + (start + stop) / 2 / self.doubles_at)

    def seconds(self, start: int, stop: int) -> float:
        return self.token_s * self.work(start, stop)

    def tokens(self, start: int, seconds: float) -> int:
        """How many can be computed from that position on, in that time."""
        return int(seconds / self.seconds(start, start + 1))

    def learn(self, sequences: int, tokens: int, attended: int, seconds: float) -> None:
        """From a step. Only one that is mostly prefill says anything."""
        if tokens >= max(BLOCK_TOKENS, 4 * sequences):
            self._seconds = _DECAY * self._seconds + seconds
            self._work = _DECAY * self._work + tokens + attended / self.doubles_at
            self.token_s = self._seconds / self._work
