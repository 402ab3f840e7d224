"""Holds one class, or one tenant of a class, to its caps."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from engine.gateway import limits
from engine.gateway.admission.ledger import Ledger
from engine.gateway.admission.ledger_file import Used
from engine.gateway.admission.rates import LeakyBucket, Pacer, SlidingWindowLimiter
from engine.gateway.errors import RequestError, limited
from engine.knobs import ENGINE_BURST_S, Budget, Caps
from engine.reports import LEVEL_S

CLOSED_RETRY_S = 60
_SOON_S = 1  # when a cap lifts that only waits for open requests to end
_INPUT_BURST_S = 1
_LEARNING = 0.25
_UNTIL_RAISED = "it lifts when an operator raises it"


class Account:
    """`tenant` is None for a whole class. Each `check` raises a 429 that names the cap, and changes nothing."""

    def __init__(
        self,
        traffic_class: str,
        tenant: str | None,
        caps: Callable[[], Caps],
        ledger: Ledger,
        engines: Callable[[], int],
        class_pacer: Pacer | None = None,
    ) -> None:
        self.traffic_class, self.tenant, self.caps = traffic_class, tenant, caps
        self._ledger, self._engines = ledger, engines
        self.pacer = Pacer(lambda: caps().max_token_rate, class_pacer)
        self.background_pacer = Pacer(lambda: _halved(caps().max_token_rate), self.pacer)
        self.requests = SlidingWindowLimiter()
        self.open_requests = self.sequences = 0
        self.held = Used()  # what the open requests may still use
        self.held_s = 0.0  # the engines' time that they are expected still to take
        self.sequence_s: float | None = None  # the engines' time that one of its sequences usually takes
        self._input, self._engine_time = LeakyBucket(), LeakyBucket()
        self._peak_sequences = 0
        self._interval = 0
        self._recent: Counter[str] = Counter()  # by metric, in the present interval of LEVEL_S
        self._peak_rates: Counter[str] = Counter()

    def check(self, now: float, prompts: int, sequences: int, is_background: bool = False) -> None:
        caps = _background_caps(self.caps(), sequences) if is_background else self.caps()
        pacer = self.background_pacer if is_background else self.pacer
        for budget in caps.budgets:
            self._check_budget(budget, 0)
        if (rate := caps.max_token_rate) is not None:
            self._check_rate(pacer.backlog, rate, limits.PACED_BACKLOG_S, "throughput", "output tokens")
        if (rate := caps.max_input_rate) is not None:
            self._check_rate(self._input.level(now, rate), rate, _INPUT_BURST_S, "input_throughput", "prompt tokens")
        if (share := caps.max_engine_share) is not None:
            self._check_engine_share(now, share)
        if (most := caps.max_sequences) is not None and self.sequences + sequences > most:
            lifts = "it lifts as requests end" if sequences <= most else f"this request alone has {sequences}"
            raise self._refusal(f"{most} sequences in flight (concurrency)", _SOON_S, lifts)
        if (rate := caps.max_request_rate) is not None and (wait_s := self.requests.wait_s(now, rate, prompts)):
            raise self._refusal(f"{rate:g} requests a second (request_rate)", wait_s, None if rate else _UNTIL_RAISED)

    def check_tokens(self, now: float, needed: Used) -> None:
        """Once the prompt is tokenized. Other requests may have come in since `check`."""
        caps = self.caps()
        for budget in caps.budgets:
            self._check_budget(budget, needed.of(budget.metric))
        if (rate := caps.max_input_rate) is not None:
            self._check_rate(self._input.level(now, rate), rate, _INPUT_BURST_S, "input_throughput", "prompt tokens")

    def open(self, now: float, prompts: int, sequences: int) -> list[float]:
        """Returns what `requests` must forget if the request turns out not to count."""
        self.open_requests += 1
        self.sequences += sequences
        self._peak_sequences = max(self._peak_sequences, self.sequences)
        rate = self.caps().max_request_rate
        return self.requests.add(now, rate, prompts) if rate else []

    def close(self, sequences: int, busy_s: float) -> None:
        self.open_requests -= 1
        self.sequences -= sequences
        if not self.open_requests:  # or rounding errors would add up
            self.held, self.held_s = Used(), 0.0
        if busy_s:
            usual_s = busy_s / sequences if self.sequence_s is None else self.sequence_s
            self.sequence_s = usual_s + _LEARNING * (busy_s / sequences - usual_s)

    def charge(self, now: float, **amounts: float) -> None:
        """By the metric of the rate that each counts against. That of `engine_share` is in seconds."""
        caps = self.caps()
        if rate := caps.max_input_rate:
            self._input.add(now, rate, amounts.get("input_throughput", 0))
        if share := caps.max_engine_share:
            self._engine_time.add(now, share, amounts.get("engine_share", 0))
        if (interval := int(now // LEVEL_S)) != self._interval:
            self._interval = interval
            self._recent.clear()
        self._recent.update(amounts)
        self._peak_rates |= self._recent

    def take_levels(self) -> Iterator[tuple[str, float]]:
        """By metric, the most that was in use of each cap since the last call. Budgets are in the ledger."""
        caps = self.caps()
        if caps.max_sequences is not None:
            yield "concurrency", self._peak_sequences
        rates = {
            "request_rate": caps.max_request_rate,
            "throughput": caps.max_token_rate,
            "input_throughput": caps.max_input_rate,
            "engine_share": caps.max_engine_share,
        }
        yield from ((metric, self._peak_rates[metric] / LEVEL_S) for metric, cap in rates.items() if cap is not None)
        self._peak_sequences = self.sequences
        self._peak_rates.clear()

    def is_idle(self, now: float) -> bool:
        """Whether a new account would treat the next request the same."""
        caps = self.caps()
        return not (
            self.open_requests
            or (caps.max_request_rate and not self.requests.is_empty(now, caps.max_request_rate))
            or (caps.max_input_rate and self._input.level(now, caps.max_input_rate))
            or (caps.max_engine_share and self._engine_time.level(now, caps.max_engine_share))
        )

    def _check_budget(self, budget: Budget, needed: float) -> None:
        totals = self._ledger.totals(self.traffic_class, budget)
        left = budget.limit - totals.of(self.tenant).of(budget.metric)
        free = left - self.held.of(budget.metric)
        if free > 0 and free >= needed:
            return
        cap = f"{_amount(budget, budget.limit)} in each {budget.period} ({budget.metric})"
        if needed > budget.limit > 0:
            alone = f"this request alone may need {_amount(budget, needed)}, so shorten it, or lower n or max_tokens"
            raise self._refusal(cap, CLOSED_RETRY_S, alone)
        if left > 0 and left >= needed:
            raise self._refusal(cap, _SOON_S, "open requests may use the rest, so it may lift as they end")
        ends = datetime.fromtimestamp(totals.end, ZoneInfo(budget.timezone)).isoformat(timespec="minutes")
        short = f"this request needs {_amount(budget, needed)} of the {_amount(budget, left)} left, and " * (left > 0)
        raise self._refusal(cap, totals.end - self._ledger.clock(), f"{short}it lifts at {ends}")

    def _check_rate(self, backlog: float, rate: float, burst_s: float, metric: str, unit: str) -> None:
        if (over_s := backlog / rate - burst_s if rate else CLOSED_RETRY_S) > 0:
            raise self._refusal(f"{rate:g} {unit} a second ({metric})", over_s, None if rate else _UNTIL_RAISED)

    def _check_engine_share(self, now: float, share: float) -> None:
        cap = f"{100 * share:g}% of the engines' time (engine_share)"
        if not share:
            raise self._refusal(cap, CLOSED_RETRY_S, _UNTIL_RAISED)
        if self.open_requests and self.sequence_s is None:
            raise self._refusal(cap, _SOON_S, "it lifts once the first request has shown what one takes")
        if (
            over_s := (self._engine_time.level(now, share) + self.held_s / self._engines()) / share - ENGINE_BURST_S
        ) > 0:
            raise self._refusal(cap, over_s)

    def _refusal(self, cap: str, wait_s: float, lifts: str | None = None) -> RequestError:
        who = f"class {self.traffic_class}"
        if self.tenant is not None:
            who = f"tenant {self.tenant} of {who}"
        return limited(f"{who} is at its limit of {cap}; {lifts or f'it lifts in {max(wait_s, 0.1):.1f} s'}", wait_s)


def _background_caps(caps: Caps, sequences: int) -> Caps:
    """Background work comes in only while half of each rate is free, so that it gets no waiting client refused."""
    rates = ("max_request_rate", "max_token_rate", "max_input_rate", "max_engine_share")
    halves = {name: _halved(getattr(caps, name)) for name in rates}
    if (most := caps.max_sequences) is not None:
        halves["max_sequences"] = max(most // 2, min(sequences, most))
    return caps.model_copy(update=halves)


def _halved(rate: float | None) -> float | None:
    return rate and rate / 2


def _amount(budget: Budget, value: float) -> str:
    return f"${value:g}" if budget.metric == "spend" else f"{value:,.0f} tokens"
