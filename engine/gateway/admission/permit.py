"""One admitted request: what it holds of its class's and its tenant's caps, and what it is charged."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from engine.gateway import limits
from engine.gateway.admission.account import Account
from engine.gateway.admission.ledger import Ledger
from engine.gateway.admission.ledger_file import Used
from engine.gateway.errors import RequestOutcome
from engine.knobs import Price


class Metered(Protocol):
    """A request's totals so far."""

    model: str
    prompt_tokens: int
    output_tokens: int
    is_timed: bool
    busy_s: float
    worker: str | None
    outcome: RequestOutcome | None
    on_start: Callable[[int, int], None] | None


class Permit:
    """Until it ends, a request holds the most that it may still use, so that many at once cannot pass a budget."""

    def __init__(
        self,
        accounts: Sequence[Account],
        request: Metered,
        prompts: int,
        sequences: int,
        ledger: Ledger,
        prices: Mapping[str, Price],
        engines: int,
        now: float,
    ) -> None:
        """`accounts` begin with those of its class and its tenant."""
        self._accounts, self._request, self._ledger, self._prices = accounts, request, ledger, prices
        self._prompts, self._sequences, self._engines = prompts, sequences, engines
        request.is_timed = any(account.caps().max_engine_share is not None for account in accounts)
        self._turns = [account.open(now, prompts, sequences) for account in accounts]
        self._expected_s = sequences * (accounts[1].sequence_s or accounts[0].sequence_s or 0)
        self._most: Used | None = None  # once it has started
        self._charged, self._charged_s = Used(), 0.0
        self._held, self._held_s = Used(), 0.0
        self._hold(Used(), self._expected_s)

    def start(self, now: float, prompt_tokens: int, max_tokens: int) -> None:
        """Raises a 429 unless all but one of its answers fit, so a budget is passed by at most one answer."""
        if self._most:  # it is being tried on another worker
            return
        longest = min(max_tokens, limits.HELD_TOKENS * self._sequences)
        needed = self._priced(prompt_tokens, longest - longest // self._sequences)
        for account in self._accounts:
            account.check_tokens(now, needed)
        self._most = self._priced(prompt_tokens, longest)
        self._hold(self._most, self._expected_s)
        for account in self._accounts:
            account.charge(now, request_rate=self._prompts, input_throughput=prompt_tokens)

    @property
    def has_used_more(self) -> bool:
        """Than it was last charged for. Most open requests of a flood only wait."""
        return self._request.output_tokens != self._charged.output_tokens or self._request.busy_s != self._charged_s

    def settle(self, now: float, owes_prompt: bool = False, completed: bool = False) -> None:
        """Charge what it has used since the last call. The prompt counts from the first token on."""
        request, before, most = self._request, self._charged, self._most
        if most is None:
            return
        total = self._priced(
            request.prompt_tokens if owes_prompt or request.output_tokens else 0, request.output_tokens
        )
        added = _difference(total, before)
        added.requests = int(completed)
        if added != Used():
            tenant = self._accounts[1]
            self._ledger.add(tenant.traffic_class, tenant.tenant or "", added, request.model)
        added_s = (request.busy_s - self._charged_s) / self._engines
        for account in self._accounts:
            account.charge(now, throughput=added.output_tokens, engine_share=added_s)
        self._charged, self._charged_s = total, request.busy_s
        left = self._priced(
            0 if total.prompt_tokens else most.prompt_tokens, max(most.output_tokens - total.output_tokens, 0)
        )
        self._hold(left, max(self._expected_s - request.busy_s, 0))

    def give_back_turn(self) -> None:
        """It was refused after all, so it does not count against a request rate."""
        for account, turns in zip(self._accounts, self._turns, strict=True):
            account.requests.forget(turns)

    def close(self, now: float, has_failed: bool) -> None:
        """A client that hangs up pays for its prompt. One that gets an error before any token pays nothing."""
        self.settle(now, owes_prompt=not has_failed, completed=self._request.outcome == "completed")
        self._hold(Used(), 0)
        for account in self._accounts:
            account.close(self._sequences, self._charged_s)

    def _hold(self, held: Used, held_s: float) -> None:
        for account in self._accounts:
            account.held.add(_difference(held, self._held))
            account.held_s += held_s - self._held_s
        self._held, self._held_s = held, held_s

    def _priced(self, prompt_tokens: int, output_tokens: int) -> Used:
        """Until a worker is chosen, at the highest price of the request's model."""
        worker, model = self._request.worker, self._request.model
        if worker:
            prices = [price for name, price in self._prices.items() if name == worker]
        else:
            prices = [price for price in self._prices.values() if price.model in ("", model)]
        usd = max((each.input * prompt_tokens + each.output * output_tokens for each in prices), default=0) / 1e6
        return Used(0, prompt_tokens, output_tokens, usd)


def _difference(one: Used, other: Used) -> Used:
    return Used(
        0, one.prompt_tokens - other.prompt_tokens, one.output_tokens - other.output_tokens, one.usd - other.usd
    )
