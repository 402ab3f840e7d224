"""Clients that never stop asking, and compare every token with what a cluster without faults gave."""

import contextlib
import json
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import httpx

from setpoint.bench.faults.invariants import TIMEOUT_S, until

CLASS = "load"
TOKENS = 4
ENDINGS_KEPT = 10_000
_NAMES = ("Martha", "Oliver", "Priya", "Hugo", "Ingrid", "Tomas")
# Two full blocks and a little. The answer depends on the first, so it is wrong if the KV of that block is.
PROMPTS = [
    f"{name} keeps the lighthouse on the northern rock, and rows to the village each week for bread, lamp oil, "
    "newspapers and letters. The keeper's name is"
    for name in _NAMES
]
Token = tuple[str, float]  # its text and its log-probability, which shows even a small change in the KV
Outcome = Literal["right", "wrong", "failed", "hung", "left"]


@dataclass
class Answer:
    tokens: list[Token] = field(default_factory=list)
    error: str | None = None
    hung: bool = False
    left: bool = False
    sent_at: float = field(default_factory=time.monotonic)

    def outcome(self, reference: list[Token]) -> Outcome:
        """An answer that was cut short must still be right as far as it goes, and must say that it was."""
        whole = not (self.error or self.left)
        if self.tokens != (reference if whole else reference[: len(self.tokens)]):
            return "wrong"
        return "hung" if self.hung else "left" if self.left else "failed" if self.error else "right"


class Ending(NamedTuple):
    at: float
    took_s: float
    failed: bool


def ask(
    http: httpx.Client,
    prompt: str,
    stays: Callable[[], bool] = lambda: True,
    traffic_class: str = CLASS,
    **options: object,
) -> Answer:
    """Sends one completion. The client hangs up as soon as `stays`, which is called after each chunk, is false."""
    body = {"prompt": prompt, "max_tokens": TOKENS, "temperature": 0, "ignore_eos": True, "logprobs": 1, **options}
    answer = Answer(error="the answer ended without [DONE]" if options.get("stream") else None)
    try:
        with http.stream("POST", "/v1/completions", json=body, headers={"X-Setpoint-Class": traffic_class}) as response:
            for line in filter(None, response.iter_lines()):
                if line == "data: [DONE]":
                    answer.error = None
                    break
                chunk = json.loads(line.removeprefix("data: "))
                if "error" in chunk:
                    answer.error = chunk["error"]["message"]
                    break
                if scores := chunk["choices"][0]["logprobs"]:
                    answer.tokens += zip(scores["tokens"], scores["token_logprobs"], strict=True)
                if not stays():
                    answer.left = True
                    break
    except httpx.HTTPError as error:
        answer.error, answer.hung = type(error).__name__, isinstance(error, httpx.TimeoutException)
    return answer


def connect(url: str, timeout_s: float = TIMEOUT_S) -> httpx.Client:
    """A connection for each request, so that a failure is that request's own."""
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=url, trust_env=False, timeout=timeout_s, limits=limits, verify=False)


class CheckedLoad:
    """`churn` is the share of requests that miss every cache, and also the share that hang up after one token."""

    def __init__(self, url: str, seed: int, clients: int, pause_s: float, churn: float = 0) -> None:
        self.http, self._pause_s, self._churn = connect(url), pause_s, churn
        self.references = {prompt: ask(self.http, prompt).tokens for prompt in PROMPTS}
        if len({tuple(tokens) for tokens in self.references.values() if len(tokens) == TOKENS}) < len(PROMPTS):
            raise OSError("without any fault, the prompts did not each get an answer of their own")
        self.classes: tuple[str, ...] = (CLASS,)
        self.outcomes: Counter[Outcome] = Counter()
        self._taken: Counter[Outcome] = Counter()
        self.examples: dict[Outcome, str] = {}  # the latest of each
        self._endings: deque[Ending] = deque(maxlen=ENDINGS_KEPT)
        self._begun = self._last_right = 0
        self._open: set[int] = set()
        self._lock, self._full_rate, self._stopping = threading.Lock(), threading.Event(), False
        seeds = (random.Random(f"{seed} client {client}") for client in range(clients))
        self._threads = [threading.Thread(target=self._run, args=(each,), daemon=True) for each in seeds]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping = True
        self._full_rate.set()

    @contextlib.contextmanager
    def at_full_rate(self) -> Iterator[None]:
        """Inside the block, clients do not pause between requests. The block begins once a request is in flight."""
        self._full_rate.set()
        try:
            until("a request is sent", lambda: bool(self._open))
            yield
        finally:
            self._full_rate.clear()

    def await_ends(self) -> None:
        """Waits for the requests that are in flight now. A client times out by itself, and notes that it hung."""
        begun = self._begun
        while min(self._open.copy(), default=begun + 1) <= begun:
            time.sleep(0.02)

    def await_service(self) -> None:
        """Waits until a request that is sent after this call has been answered in full."""
        begun = self._begun
        with self.at_full_rate():
            until("a request is answered", lambda: self._last_right > begun, "serving")

    def take_outcomes(self) -> Counter[Outcome]:
        """The counts of outcomes since the last call."""
        with self._lock:
            since, self._taken = self.outcomes - self._taken, self.outcomes.copy()
        return since

    def endings(self) -> list[Ending]:
        with self._lock:
            return list(self._endings)

    def note(self, prompt: str, answer: Answer, reference: list[Token] | None = None) -> Outcome:
        reference = reference or self.references[prompt]
        with self._lock:
            self.outcomes[outcome := answer.outcome(reference)] += 1
            self.examples[outcome] = (
                f"{answer.tokens} in place of {reference}" if outcome == "wrong" else answer.error or ""
            )
            if outcome != "left":
                now = time.monotonic()
                self._endings.append(Ending(now, now - answer.sent_at, outcome in ("failed", "hung")))
        return outcome

    def _run(self, chance: random.Random) -> None:
        while not self._stopping:
            with self._lock:
                self._begun = number = self._begun + 1
                self._open.add(number)
            prompt, draw = chance.choice(PROMPTS), chance.random()
            options: dict[str, object] = {"cache_salt": str(number)} if draw < self._churn else {}
            stays = draw <= 1 - self._churn
            options["stream"] = not stays or chance.random() < 0.5
            answer = ask(self.http, prompt, stays.__bool__, self.classes[number % len(self.classes)], **options)
            if self.note(prompt, answer) == "right":
                self._last_right = max(self._last_right, number)
            self._open.discard(number)
            time.sleep(0.2 if answer.error else 0)
            self._full_rate.wait(self._pause_s * chance.uniform(0.5, 1.5))
