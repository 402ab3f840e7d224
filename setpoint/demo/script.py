"""What happens to the demo's cluster. The planner is told none of it."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from statistics import median
from typing import Any

import aiohttp

from intent.units import show
from setpoint.client.rest import Client
from setpoint.demo.narrator import Narrator
from setpoint.demo.scale import BACKUP_PORT, BATCH_OUTPUT_TOKENS, Scale
from setpoint.demo.stage import CAPACITY_BIT_S
from setpoint.lab.network import Lab
from setpoint.processes.manager import StartError
from setpoint.traffic.load import Result, closed_loop, open_loop, open_session, send
from setpoint.traffic.prompts import random_prompts

FLOOD_CLIENTS = 8
CAPACITY_LEFT = 0.5
IDLE_REQUESTS = 7
CALM_FOR_S = 6.0
FLOOD_WATCHED_S = 20.0
UNHARMED_AFTER_S = 30.0  # a change of the world that has broken nothing by then will not


@dataclass
class Script:
    inference_url: str
    client: Client
    lab: Lab | None
    scale: Scale
    narrator: Narrator
    deadline: float
    stop: threading.Event
    served_tokens: int = 0
    _loads: list[asyncio.Task[Any]] = field(default_factory=list)

    async def play(self) -> None:
        async with open_session() as session:
            try:
                await self._scenes(session)
            finally:
                for load in self._loads:
                    load.cancel()
                await asyncio.gather(*self._loads, return_exceptions=True)

    def _begin(self, load: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._loads.append(asyncio.create_task(load))
        return self._loads[-1]

    async def _scenes(self, session: aiohttp.ClientSession) -> None:
        url, scale, say = self.inference_url, self.scale, self.narrator.announce
        chat = partial(open_loop, session, url, "chat", on_result=self._count)
        say("Applying a quality budget, under a trickle of requests")
        await asyncio.to_thread(self.client.apply, scale.budget(), "demo")
        trickle = self._begin(chat(scale.chat_calls(1), self._left_s))
        await self._until_repaired(self._left_s / 5, unharmed_after_s=8, calm_for_s=0)
        trickle.cancel()

        say("Measuring the idle cluster")
        idle_s = await self._idle_ttft_s(session)
        every_s = max(0.7, 2.5 * idle_s)
        say(f"Idle, a first token takes {show('ttft', idle_s, 2)}. Applying intents, one of them in plain language")
        intents = scale.intents(idle_s, every_s, with_link=self.lab is not None)
        await asyncio.to_thread(self.client.apply, intents, "demo")

        copy = ", beside a bulk copy on the link" if self.lab else ""
        say(f"Chat sends a request every {show('e2e', every_s, 2)}{copy}")
        self._begin(chat(scale.chat_calls(every_s), self._left_s))
        if self.lab:
            self.lab.bulk(BACKUP_PORT, limit_s=self._left_s + 30)
        await self._watch(lambda: self.narrator.states.get("chat") == "met", self._left_s / 5)

        say(f"A flood arrives unannounced: {FLOOD_CLIENTS} batch clients with prompts of {scale.batch_tokens} tokens")
        flood = random_prompts(0, scale.batch_tokens, BATCH_OUTPUT_TOKENS)
        self._begin(closed_loop(session, url, "batch", flood, self._left_s, FLOOD_CLIENTS, self._count))
        await self._through_the_flood()

        say("Batch gets an intent of its own: a low priority, and a floor under its throughput")
        await asyncio.to_thread(self.client.apply, scale.batch_intent(every_s), "demo")
        await self._until_repaired(self._left_s / 3 if self.lab else self._left_s, unharmed_after_s=0)

        if self.lab:
            say(f"The link's path silently loses {1 - CAPACITY_LEFT:.0%} of its capacity")
            self.lab.set_path_rate(round(CAPACITY_LEFT * CAPACITY_BIT_S))
            await self._until_repaired(self._left_s)

    @property
    def _left_s(self) -> float:
        return self.deadline - time.monotonic()

    def _count(self, result: Result) -> None:
        self.served_tokens += result.prompt_tokens + result.output_tokens

    async def _idle_ttft_s(self, session: aiohttp.ClientSession) -> float:
        times = []
        for call in islice(random_prompts(1, self.scale.chat.max_prompt_tokens, 1), IDLE_REQUESTS):
            result = await send(session, self.inference_url, "default", call.prompt, call.max_tokens)
            if result.ttft_s is None:
                raise StartError(f"the idle cluster failed a request: {result.error}")
            times.append(result.ttft_s)
        return median(times)

    async def _through_the_flood(self) -> None:
        """The scheduler's deadlines should absorb it. That is said only if they did."""
        narrator, known = self.narrator, len(self.narrator.plans)

        def is_harmed() -> bool:
            return narrator.states.get("chat") != "met" or len(narrator.plans) > known

        await self._watch(is_harmed, min(FLOOD_WATCHED_S, self._left_s / 4))
        if is_harmed():
            await self._until_repaired(self._left_s / 2, unharmed_after_s=0)
        else:
            narrator.announce("Chat is still met, with no plan: the scheduler sizes each step to chat's deadline")

    async def _until_repaired(
        self, most_s: float, unharmed_after_s: float = UNHARMED_AFTER_S, calm_for_s: float = CALM_FOR_S
    ) -> None:
        began, known = time.monotonic(), len(self.narrator.chosen)

        def calm() -> bool:
            now, since = time.monotonic(), self.narrator.calm_since
            acted = len(self.narrator.chosen) > known or now - began > unharmed_after_s
            return acted and since is not None and now - since >= calm_for_s

        await self._watch(calm, most_s)

    async def _watch(self, done: Callable[[], bool], most_s: float) -> None:
        until = time.monotonic() + most_s
        while not self.stop.is_set():
            await asyncio.to_thread(self.narrator.look)
            if done() or time.monotonic() >= until:
                return
            await asyncio.to_thread(self.stop.wait, 1)
        raise asyncio.CancelledError
