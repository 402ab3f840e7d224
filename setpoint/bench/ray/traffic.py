"""A steady load from a thread of its own, and what became of the requests that a kill met."""

import asyncio
import random
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import NamedTuple, Self

from setpoint.bench.ray.testbed import INFERENCE_URL
from setpoint.bench.support.waiting import wait_for
from setpoint.traffic.load import Result, open_session, send

PROMPT_TOKENS, OUTPUT_TOKENS = 64, 8
LONG_ANSWER_TOKENS = 1500
BURST = 3
_TOKEN_IDS = range(10, 250)  # of any vocabulary


class Outcomes(NamedTuple):
    unstarted_served: int  # open at the kill with no token yet, and answered in full
    started_told: int  # had a token, and ended with an error that names the worker
    later_served: int
    other_failures: list[str]
    longest_ttft_s: float


class Traffic:
    """Enter it from the head's network namespace: its thread inherits the namespace of the thread that starts it."""

    def __init__(self, gap_s: float) -> None:
        self.results: list[Result] = []
        self._gap_s, self._random, self._open = gap_s, random.Random(0), set[int]()
        self._numbers = count()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="traffic", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._steady = asyncio.run_coroutine_threadsafe(self._keep_sending(), self._loop)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._steady.cancel()
        if kind is None:
            self.await_open()
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), self._loop).result()  # for the cancellation to arrive
        self._loop.call_soon_threadsafe(self._loop.stop)

    def begin(self, traffic_class: str = "chat", output_tokens: int = OUTPUT_TOKENS) -> None:
        number, prompt = next(self._numbers), self._random.choices(_TOKEN_IDS, k=PROMPT_TOKENS)

        async def one() -> None:
            async with open_session() as session:
                self.results.append(await send(session, INFERENCE_URL, traffic_class, prompt, output_tokens))
            self._open.remove(number)

        self._open.add(number)
        asyncio.run_coroutine_threadsafe(one(), self._loop)

    def await_open(self) -> None:
        """Waits for the requests that are in flight now."""
        now_open = set(self._open)
        wait_for(lambda: not now_open & set(self._open), "open requests to end")

    def kill_mid_request(self, kill: Callable[[], None], answering: Callable[[], bool]) -> float:
        """Kill once a long answer is streaming and a burst has just arrived. Returns when that was."""
        self.begin("long", LONG_ANSWER_TOKENS)
        wait_for(answering, "the long answer to begin")
        for _ in range(BURST):
            self.begin()
        time.sleep(0.05)
        at = time.monotonic()
        kill()
        return at

    def outcomes(self, killed_at: float, worker: str) -> Outcomes:
        self.await_open()
        met = [each for each in self.results if each.started + each.e2e_s >= killed_at]
        unstarted = [each for each in met if each.ttft_s is None or each.started + each.ttft_s > killed_at]
        told = [each for each in met if each.ttft_s is not None and f"{worker} was lost" in (each.error or "")]
        return Outcomes(
            sum(each.ok for each in unstarted if each.started < killed_at),
            len(told),
            sum(each.ok for each in met if each.started >= killed_at),
            [each.error for each in met if each.error and each not in told],
            max((each.ttft_s or 0 for each in unstarted), default=0),
        )

    async def _keep_sending(self) -> None:
        while True:
            self.begin()
            await asyncio.sleep(self._gap_s)
