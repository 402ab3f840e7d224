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
        """The work to prefill these positions, in units of one token at the start of a prompt."""
        return (stop - start) * (1 + (start + stop) / 2 / self.doubles_at)

    def seconds(self, start: int, stop: int) -> float:
        return self.token_s * self.work(start, stop)

    def tokens(self, start: int, seconds: float) -> int:
        """How many tokens can be prefilled in that time, from the position `start` on."""
        return int(seconds / self.seconds(start, start + 1))

    def learn(self, sequences: int, tokens: int, attended: int, seconds: float) -> None:
        """Updates the cost from a step's time. Steps that are not mostly prefill are ignored."""
        if tokens >= max(BLOCK_TOKENS, 4 * sequences):
            self._seconds = _DECAY * self._seconds + seconds
            self._work = _DECAY * self._work + tokens + attended / self.doubles_at
            self.token_s = self._seconds / self._work
