"""Changes intents, and remembers what the server acknowledged."""

import random
from collections import Counter
from typing import Literal

from setpoint.bench.support.documents import document
from setpoint.client.rest import ApiError, Client

PAIRS = 4
Reply = Literal["acknowledged", "refused", "unanswered"]
Held = dict[int, tuple[float | None, float | None]]  # by pair: its quota in requests, and its cap in kbit, a second


class IntentWriter:
    """Each change gives two intents one new number, or deletes both: a quota at the gateway and a cap on the link."""

    def __init__(self, client: Client, chance: random.Random) -> None:
        self._client, self._chance = client, chance
        self._number = 1000
        self.possible: dict[int, set[int | None]] = {pair: {None} for pair in range(PAIRS)}
        self.replies: Counter[Reply] = Counter()
        self.last_error = ""

    def change(self) -> Reply:
        """Makes a random change. An unanswered one may or may not be stored. A refused one must not be."""
        pair, self._number = self._chance.randrange(PAIRS), self._number + 1
        deletes = self._chance.random() < 0.2 and None not in self.possible[pair]
        number = None if deletes else self._number
        reply: Reply = "acknowledged"
        try:
            self.write(pair, number)
            self.possible[pair] = {number}
        except ApiError as error:
            self.last_error, reply = str(error), "refused" if error.status else "unanswered"
            if reply == "unanswered":
                self.possible[pair].add(number)
        self.replies[reply] += 1
        return reply

    def write(self, pair: int, number: int | None) -> None:
        """Changes a pair without noting the change in `possible`."""
        if number is None:
            self._client.apply("", delete=[f"quota-{pair}", f"copy-{pair}"])
            return
        quota = document(f"quota-{pair}", objectives=[f"request_rate <= {number}/s"])
        copy = document(f"copy-{pair}", match={"port": 9000 + pair}, objectives=[f"bandwidth <= {number}kbit/s"])
        self._client.apply(f"{quota}\n---\n{copy}")

    def stored(self) -> Held:
        values = {each.name: goal.value for each in self._client.status().intents for goal in each.objectives}
        caps = {pair: values.get(f"copy-{pair}") for pair in range(PAIRS)}
        return {pair: (values.get(f"quota-{pair}"), cap and cap / 1000) for pair, cap in caps.items()}

    def reset_to(self, held: Held) -> None:
        self.possible = {pair: {None if quota is None else round(quota)} for pair, (quota, _) in held.items()}

    def mismatch(self, held: Held) -> str | None:
        for pair, (quota, cap) in held.items():
            if quota != cap:
                return f"half of a change was stored: quota-{pair} is {quota} and copy-{pair} is {cap}"
            if quota not in self.possible[pair]:
                return f"quota-{pair} is {quota}, where {' or '.join(map(str, self.possible[pair]))} was acknowledged"
        return None
